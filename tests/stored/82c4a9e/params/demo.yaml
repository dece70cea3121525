# Every notebook on a small simulated city, with short training. It needs no data.
study: demo
blocks: 24
n_vehicles: 60
trips_per_vehicle: 15
interval_s: 10  # Drives are short here, and Figure 9 needs trips of 40 reports.
n_targets: 30
seed: 0
vehitrack_steps: 300
predictor_steps: 200
lp_sizes: [5, 10, 20, 40]
sweep_k: [5, 10, 15]
frontier_k: [25, 50]
frontier_decoy_eps: [8, 12, 20, 28]
