# A lasting cluster that both trains and serves. Submit `rankline run` to it with `ray job submit`.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: rankline-cluster # KubeRay keeps its token in a Secret of this name.
spec:
  rayVersion: "2.61.0"
  authOptions: {mode: token}
  headGroupSpec:
    rayStartParams: {num-cpus: "0"} # The head runs drivers; tasks go to the workers.
    template:
      spec:
        containers:
          - name: head
            image: rankline:cpu
            envFrom: [{secretRef: {name: rankline}}]
            volumeMounts: [{name: project, mountPath: /project}]
            resources:
              limits: {cpu: "2", memory: 8Gi}
            ports:
              - {name: gcs-server, containerPort: 6379}
              - {name: dashboard, containerPort: 8265}
              - {name: serve, containerPort: 8000}
        volumes: [{name: project, configMap: {name: rankline}}]
  workerGroupSpecs:
    - groupName: cpu
      replicas: 2
      minReplicas: 1
      maxReplicas: 16
      rayStartParams: {}
      template:
        spec:
          containers:
            - name: worker
              image: rankline:cpu
              envFrom: [{secretRef: {name: rankline}}]
              volumeMounts: [{name: project, mountPath: /project}]
              resources:
                limits: {cpu: "4", memory: 20Gi}
              ports:
                - {name: serve, containerPort: 8000}
          volumes: [{name: project, configMap: {name: rankline}}]
    - groupName: gpu
      replicas: 0 # One for each of `train.workers`, to train on GPUs.
      minReplicas: 0
      maxReplicas: 8
      rayStartParams: {}
      template:
        spec:
          containers:
            - name: worker
              image: rankline:gpu
              envFrom: [{secretRef: {name: rankline}}]
              volumeMounts: [{name: project, mountPath: /project}]
              resources:
                limits: {cpu: "4", memory: 32Gi, nvidia.com/gpu: "1"}
          volumes: [{name: project, configMap: {name: rankline}}]
