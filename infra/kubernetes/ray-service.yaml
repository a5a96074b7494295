# The endpoint on a cluster of its own. Its replicas follow the champion in the workspace.
apiVersion: ray.io/v1
kind: RayService
metadata:
  name: rankline-endpoint
spec:
  serveConfigV2: |
    applications:
      - name: rankline
        route_prefix: /
        import_path: rankline.workflows.serve_app:build
        args: {project: /project/rankline.yaml}
  rayClusterConfig:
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
              env: &fast-path
                - {name: RAY_SERVE_ENABLE_HA_PROXY, value: "1"}
                - {name: RAY_SERVE_HAPROXY_METRICS_ENABLED, value: "0"}
                - {name: RAY_SERVE_RUN_USER_CODE_IN_SEPARATE_THREAD, value: "0"}
                - {name: RAY_SERVE_REQUEST_PATH_LOG_BUFFER_SIZE, value: "1000"}
              volumeMounts: [{name: project, mountPath: /project}]
              resources:
                limits: {cpu: "2", memory: 4Gi}
              ports:
                - {name: gcs-server, containerPort: 6379}
                - {name: dashboard, containerPort: 8265}
                - {name: serve, containerPort: 8000}
          volumes: [{name: project, configMap: {name: rankline}}]
    workerGroupSpecs:
      - groupName: replicas
        replicas: 2
        minReplicas: 2
        maxReplicas: 8
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: worker
                image: rankline:cpu
                envFrom: [{secretRef: {name: rankline}}]
                env: *fast-path
                volumeMounts: [{name: project, mountPath: /project}]
                resources:
                  limits: {cpu: "2", memory: 8Gi}
                ports:
                  - {name: serve, containerPort: 8000}
            volumes: [{name: project, configMap: {name: rankline}}]
