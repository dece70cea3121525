# Every notebook on a small simulated city, with short training. It needs no data.
study: demo
blocks: 24
n_vehicles: 80  # An eighth are targets, and a verdict takes ten.
trips_per_vehicle: 12
interval_s: 10  # Drives are short here, and Figure 9 needs trips of 40 reports.
n_targets: 30
seed: 0
vehitrack_steps: 120
predictor_steps: 200
lp_sizes: [5, 10, 20, 40]
sweep_k: [5, 10, 15]
# The frontier is cut down to one seed and two or three settings of each mechanism.
frontier_seeds: 1
frontier_laplace_eps: [2.5, 20]
frontier_remapped_eps: [2.5, 7.5]
frontier_decoy_eps: [8, 20]
frontier_range_km: [0.25]
frontier_k: [25]
frontier_every: [3, 12]
frontier_specs:
  - laplace(eps_per_km=[2.5, 7.5])+filter
  - drift(eps_per_km=[4, 10])
  - drift(eps_per_km=[4, 10])+filter
  - clustering(eps_per_km=[4, 20])
  - predictive(eps_per_km=[3, 20])
  - graph-exponential(eps_per_km=[4, 12])
  - delta-set(eps_per_km=[4, 10])
frontier_skip: [lp+transprotect]
equal_loss_km: 0.25
operating_k: [15, 20, 25, 35]
risk_mechanisms: [none, trim, pseudonym, laplace]
release_mechanisms: [laplace(eps_per_km=5), probe(cell_nodes=30), departures(cell_nodes=60)]
weeks: 1
