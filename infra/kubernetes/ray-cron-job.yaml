# Each night, a RayJob on a cluster of its own runs the days that are due, and is then removed.
# RayCronJob needs KubeRay 1.6 with its RayCronJob feature gate on.
apiVersion: ray.io/v1
kind: RayCronJob
metadata:
  name: rankline-daily
spec:
  schedule: "0 3 * * *" # In the operator's zone; not before the project's own `schedule`.
  jobTemplate:
    entrypoint: rankline schedule --once --file /project/rankline.yaml --set serve.detached=false
    shutdownAfterJobFinishes: true
    ttlSecondsAfterFinished: 600
    activeDeadlineSeconds: 72000
    rayClusterSpec:
      rayVersion: "2.61.0"
      authOptions: {mode: token}
      headGroupSpec:
        rayStartParams: {num-cpus: "0"}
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
          minReplicas: 2
          maxReplicas: 2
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
              volumes: [{name: project, configMap: {name: rankline}}]
