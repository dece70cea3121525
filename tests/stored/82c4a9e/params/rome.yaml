# Rome: a central disc of 1,756 nodes, close to the 1,739 that the paper works on.
study: rome
city: Rome
paper_city: rome
roads: rome/roads
traces: rome/traces
traces_source: IEEE DataPort (CRAWDAD roma/taxi, doi:10.15783/C7QC7M, the file taxi_february.txt)
centre_lat: 41.9028
centre_lon: 12.4964
download_radius_km: 20
region_radius_km: 2
n_targets: 100
seed: 0
