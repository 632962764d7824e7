# Tests every link between 8 nodes of a Kubernetes cluster. The first pod's log has the verdict.
# Set the image (`make image` writes one), the number of nodes (in three places), and your device plugin's resource.
# The ranks know each other by a Secret. Make it once:
#
#   kubectl create secret generic pingpong-mesh --from-literal=key="$(head -c 24 /dev/urandom | base64)"
#
apiVersion: v1
kind: Service
metadata:
  name: pingpong-mesh
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    job-name: pingpong-mesh
---
apiVersion: batch/v1
kind: Job
metadata:
  name: pingpong-mesh
spec:
  completionMode: Indexed
  completions: 8
  parallelism: 8
  backoffLimitPerIndex: 0
  template:
    spec:
      subdomain: pingpong-mesh
      restartPolicy: Never
      # So that the pods see the nodes' own RoCE addresses.
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      # GPU nodes usually have a taint that keeps out pods which ask for no GPU.
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
        - {key: amd.com/gpu, operator: Exists, effect: NoSchedule}
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels:
                  job-name: pingpong-mesh
      containers:
        - name: mesh
          image: your-image-with-pingpong
          command: [ibv_pingpong, mesh, --name, $(NODE), --start-timeout, 5m]
          env:
            - name: WORLD_SIZE
              value: "8"
            - name: MASTER_ADDR
              value: pingpong-mesh-0.pingpong-mesh
            - name: PINGPONG_MESH_KEY
              valueFrom:
                secretKeyRef:
                  name: pingpong-mesh
                  key: key
            - name: RANK
              valueFrom:
                fieldRef:
                  fieldPath: metadata.annotations['batch.kubernetes.io/job-completion-index']
            - name: NODE
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
          securityContext:
            capabilities:
              add: [IPC_LOCK]
          resources:
            limits:
              rdma/hca: 1
