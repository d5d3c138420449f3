# One more worker, of another image. It holds nothing of `base`, so deleting it is the rollback.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../worker]
components: [../pod]
nameSuffix: -canary
labels:
  - pairs: {track: canary}
    includeSelectors: true
replicas:
  - {name: pgcrawl-worker, count: 1}
images:
  - {name: pgcrawl, newTag: canary}
patches:
  - target: {kind: Deployment}
    patch: |-
      - op: add
        path: /spec/template/spec/containers/0/env/-
        value: {name: PGCRAWL_BUILD, value: canary}
