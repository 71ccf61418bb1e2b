#!/usr/bin/env bash
# Installs a center and a site for each table of `copac demo`, and submits a job to them.
#
#   charts/demo/install.sh out/demo/data copac:local
#
# It needs copac, helm and kubectl. It makes the namespace copac-demo in kubectl's current cluster,
# and writes the authority and the kits to the folder copac-demo-certs.
set -euo pipefail

if [[ $# -ne 2 || $2 != *:* ]]; then
  echo "usage: $0 FOLDER_OF_TABLES REPOSITORY:TAG" >&2
  exit 2
fi
tables=("$1"/*.csv)
if [[ ! -f ${tables[0]} ]]; then
  echo "$1 holds no CSV file: run \`copac demo\` first" >&2
  exit 2
fi
image=$2
charts=$(dirname "$0")/..
namespace=copac-demo
certs=copac-demo-certs

store_kit() {
  kubectl -n $namespace create secret generic "$1-kit" --from-file "$certs/$1"
}

install_chart() {
  helm -n $namespace install "$@" --set-string "image.repository=${image%:*},image.tag=${image##*:}"
}

copac certs init $certs --host center center.$namespace.svc 127.0.0.1
kubectl create namespace $namespace
kubectl label namespace $namespace pod-security.kubernetes.io/enforce=restricted

store_kit center
install_chart center "$charts/copac-center" --set state.size=1Gi,resources.requests.cpu=100m

for table in "${tables[@]}"; do
  site=$(basename "$table" .csv)
  copac certs issue $certs "$site"
  store_kit "$site"
  # These tables are simulated. A real one belongs on a volume or in a database.
  kubectl -n $namespace create configmap "$site-table" --from-file "table.csv=$table"
  install_chart "$site" "$charts/copac-site" --set options.label=disease \
    --set-string "table.volume.configMap.name=$site-table" \
    --set state.size=1Gi,resources.requests.cpu=100m,resources.requests.memory=256Mi
done

store_kit operator
sed "s|@IMAGE@|$image|; s|@SITES@|${#tables[@]}|" "$charts/demo/job.yaml" |
  kubectl -n $namespace create -f -

cat <<END

To see the job's results:
  kubectl -n $namespace wait --for condition=complete --timeout 10m job/train
  kubectl -n $namespace logs job/train
To delete it all:
  kubectl delete namespace $namespace && rm -r $certs
END
