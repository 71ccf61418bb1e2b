"""A real Kubernetes API server and its etcd, on loopback. It has no controller and no node."""

import json
import os
import secrets
import shutil
import subprocess
from contextlib import ExitStack

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from tests.network import unavailable
from tests.processes import free_port, until

PROGRAMS = ("etcd", "helm", "kube-apiserver", "kubectl")


class ApiServer(ExitStack):
    """`run` gives a command a kubeconfig that knows of this server alone."""

    def __init__(self, folder, namespace):
        super().__init__()
        if missing := [name for name in PROGRAMS if not shutil.which(name)]:
            unavailable(f"needs {', '.join(missing)} on the PATH: see .ci/system")
        self.folder = folder
        self._namespace = namespace
        self._port = free_port()
        self._token = secrets.token_hex()

    def start(self):
        self._write_kubeconfig()
        self._start_api_server(self._start_etcd())

        def is_ready():
            assert self._server.poll() is None, (self.folder / "kube-apiserver.log").read_text()
            return self.run("kubectl", "get", "--raw", "/readyz", check=False).returncode == 0

        until(is_ready, 300)

    def run(self, *command, given="", check=True):
        # Helm's and kubectl's own variables could name another cluster.
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(("HELM_", "KUBE"))}
        own = {"HOME": str(self.folder), "KUBECONFIG": str(self.folder / "kubeconfig")}
        done = subprocess.run(
            list(map(str, command)),
            input=given,
            cwd=self.folder,
            env=inherited | own,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0 or not check, done.stdout + done.stderr
        return done

    def get(self, *what):
        return json.loads(self.run("kubectl", "get", *what, "-o", "json").stdout)

    def admit(self, template):
        """Returns the pod that a template makes, with its defaults, if Pod Security lets it in."""
        metadata = template.get("metadata", {}) | {"name": "trial"}
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template["spec"]}
        options = "--dry-run=server", "--validate=strict", "--warnings-as-errors", "-o", "json"
        done = self.run("kubectl", "create", "-f", "-", *options, given=json.dumps(pod))
        return json.loads(done.stdout)

    def _start_etcd(self):
        clients, peers = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        self._spawn(
            "etcd",
            "--data-dir=etcd",
            f"--listen-client-urls={clients}",
            f"--advertise-client-urls={clients}",
            f"--listen-peer-urls={peers}",
            f"--initial-advertise-peer-urls={peers}",
            f"--initial-cluster=default={peers}",
        )
        return clients

    def _start_api_server(self, etcd):
        key = rsa.generate_private_key(65537, 2048).private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.TraditionalOpenSSL,
            serialization.NoEncryption(),
        )
        (self.folder / "accounts.pem").write_bytes(key)
        (self.folder / "tokens.csv").write_text(f"{self._token},admin,admin,system:masters\n")
        self._server = self._spawn(
            "kube-apiserver",
            f"--etcd-servers={etcd}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            f"--secure-port={self._port}",
            "--endpoint-reconciler-type=none",  # which would refuse a loopback address
            "--cert-dir=tls",
            "--token-auth-file=tokens.csv",
            "--authorization-mode=RBAC",
            "--service-account-issuer=https://127.0.0.1",
            "--service-account-key-file=accounts.pem",
            "--service-account-signing-key-file=accounts.pem",
            "--service-cluster-ip-range=10.96.0.0/24",
        )

    def _write_kubeconfig(self):
        cluster = {
            "server": f"https://127.0.0.1:{self._port}",
            "certificate-authority": "tls/apiserver.crt",
        }
        context = {"cluster": "test", "user": "admin", "namespace": self._namespace}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "admin", "user": {"token": self._token}}],
            "contexts": [{"name": "test", "context": context}],
            "current-context": "test",
        }
        (self.folder / "kubeconfig").touch(0o600)
        (self.folder / "kubeconfig").write_text(json.dumps(config))

    def _spawn(self, *command):
        log = self.enter_context((self.folder / f"{command[0]}.log").open("w"))
        process = subprocess.Popen(command, cwd=self.folder, stdout=log, stderr=log)
        self.enter_context(process)
        self.callback(process.kill)
        return process
