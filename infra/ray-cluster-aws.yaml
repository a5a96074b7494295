# A cluster of EC2 machines: ray up infra/ray-cluster-aws.yaml
# Set the image, the region and the workers' instance profile.
cluster_name: rankline
max_workers: 8
idle_timeout_minutes: 10

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false
auth:
  ssh_user: ubuntu

docker:
  image: registry.example.com/rankline:cpu
  container_name: rankline
  # The launcher writes into the container's home as root.
  run_options: ["--user=root", "--ulimit nofile=65536:65536"]

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0} # The head runs drivers; tasks go to the workers.
    node_config:
      InstanceType: m7i.xlarge
  cpu:
    min_workers: 1
    max_workers: 8
    resources: {}
    node_config:
      InstanceType: m7i.2xlarge # Has bf16 instructions.
      # Workers read the logs and write the workspace, so they need a profile that allows S3.
      IamInstanceProfile: {Name: rankline-worker}

# The image has everything; by default the launcher would install Ray again.
setup_commands: []
head_setup_commands:
  - pip install boto3
worker_setup_commands: []

head_start_ray_commands:
  - ray stop
  - >-
    ray start --head --port=6379 --dashboard-host=127.0.0.1
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379
