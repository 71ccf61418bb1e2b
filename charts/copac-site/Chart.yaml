apiVersion: v2
name: copac-site
description: One site of a copac consortium, whose player dials out and accepts no connection
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.25.0-0"
