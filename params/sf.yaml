# San Francisco: the whole network, and a central disc of 1,776 nodes for the K and alpha sweeps.
study: sf
city: San Francisco
paper_city: sf
roads: sf/roads
traces: sf/traces
traces_source: IEEE DataPort (CRAWDAD epfl/mobility, the file cabspottingdata.tar.gz)
centre_lat: 37.7739
centre_lon: -122.4312
download_radius_km: 10
n_targets: 200
seed: 0
sweep_radius_km: 2.3
sweep_targets: 100
sweep_predictor_steps: 1000
release_commuters: 320
release_weeks: 2
