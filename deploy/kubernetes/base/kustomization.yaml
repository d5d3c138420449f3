apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../worker, beat.yaml, maintain.yaml, serve.yaml]
components: [../pod]
images:
  - {name: pgcrawl, newTag: stable}
