apiVersion: v2
name: copac-center
description: The center of a copac consortium, which the sites' players dial
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.25.0-0"
