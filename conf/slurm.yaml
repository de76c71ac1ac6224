# What `--launcher slurm` asks for. A conf/slurm.yaml in the working folder, or --slurm_config, takes this one's place.

partition:   # default: the cluster's
account:
constraint:  # such as v100; it does not apply to the data stages
qos:
gpu_type:    # such as v100, for --gres=gpu:v100:N. Default: any
max_jobs:    # the most of your jobs in the queue at once. Default: as many as Slurm takes
time:        # such as 12:00:00 or 2d. Default: a day, or the partition's limit. A job that needs more queues itself again
memory:      # a node, such as 64G, or none to ask for none. Default: 16G a GPU
cpus:        # a node. Default: 4 a GPU, and 8 for the data stages
setup: []    # shell lines that each job starts with, such as `module load cuda`
sbatch: {}   # any other option of sbatch, such as {exclude: node7} or {mem-per-cpu: 4G}. It replaces ours

# Stages 1 to 10 ask for no GPU. Any key above but gpu_type and max_jobs may differ for them, such as a partition of CPU nodes.
data:
  partition:
