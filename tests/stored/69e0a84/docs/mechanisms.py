import vtlib as vt

print(vt.mechanisms_of("trim+drift(rho=[0.8, 0.9])", eps_per_km=[4, 6]))
print((vt.Drift(eps_per_km=5.5) + "filter").guarantee())
print((vt.Laplace(eps_per_km=5) + "trim").guarantee())
