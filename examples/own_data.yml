# Each site trains on images that it alone has, and a site that goes down does not stop the rest.
# At each site: fedavg_worker -c own_data.yml --id N --set data_path=/my/pictures
shared_dir: /nfs/project/own_data
num_partitions: 3
partition: own
classes: [cat, dog] # Those of all the sites. fedavg_data describe ends with a site's own.
min_workers: 2
