# An indexed Job: each pod's completion index is its worker's id. The image is yours, with fedavg
# installed; the claim must be ReadWriteMany, and hold config.yml.
apiVersion: batch/v1
kind: Job
metadata:
  name: fedavg
spec:
  completionMode: Indexed
  completions: 5
  parallelism: 5
  backoffLimit: 50
  template:
    spec:
      restartPolicy: OnFailure
      containers:
        - name: worker
          image: your-registry/fedavg
          command: [fedavg_worker, -c, /shared/config.yml]
          volumeMounts:
            - {name: shared, mountPath: /shared}
      volumes:
        - name: shared
          persistentVolumeClaim: {claimName: fedavg}
