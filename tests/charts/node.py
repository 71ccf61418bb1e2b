"""Runs the API server's pods on a container engine, in place of a kubelet.

It gives each container its pod's command, environment, user, limits of privilege and mounts, with
the owners and modes that a kubelet sets. It schedules nothing and enforces no network policy.
"""

import base64
import http.client
import os
import re
import secrets
from contextlib import ExitStack
from dataclasses import dataclass

import docker

from tests.network import unavailable


@dataclass
class Pod:
    spec: dict
    container: docker.models.containers.Container
    volumes: dict  # each one's folder on the host, by its name

    @property
    def address(self):
        self.container.reload()
        (network,) = self.container.attrs["NetworkSettings"]["Networks"].values()
        return network["IPAddress"]

    def passes(self, kind):
        """Makes the startup, liveness or readiness probe once."""
        assert self.exit_code() is None, self.log()
        (container,) = self.spec["containers"]
        probe = container[f"{kind}Probe"]
        if "exec" in probe:
            return self.container.exec_run(probe["exec"]["command"]).exit_code == 0
        request = probe["httpGet"]
        ports = {port["name"]: port["containerPort"] for port in container["ports"]}
        headers = {header["name"]: header["value"] for header in request.get("httpHeaders", ())}
        connection = http.client.HTTPConnection(self.address, ports[request["port"]], timeout=30)
        try:
            connection.request("GET", request["path"], headers=headers)
            return connection.getresponse().status == 200
        except OSError:
            return False
        finally:
            connection.close()

    def exit_code(self):
        """None while it runs."""
        self.container.reload()
        state = self.container.attrs["State"]
        return state["ExitCode"] if state["Status"] == "exited" else None

    def log(self):
        return self.container.logs().decode()


class Node(ExitStack):
    def __init__(self, api, folder):
        super().__init__()
        if os.geteuid() != 0:
            unavailable("giving volumes to the pods' group needs root")
        try:
            self.engine = docker.from_env()
        except docker.errors.DockerException as error:
            unavailable(f"needs a container engine: {error}")
        self._api = api
        self._folder = folder
        self._network = self.engine.networks.create(f"copac-test-{secrets.token_hex(4)}")
        self.callback(self._network.remove)

    def run(self, template):
        """Starts a new pod from a template. Only its claims hold what earlier pods wrote."""
        admitted = self._api.admit(template)
        spec = admitted["spec"]
        (container,) = spec["containers"]
        identity, limits = spec["securityContext"], container["securityContext"]
        volumes = {v["name"]: self._volume(v, identity["fsGroup"]) for v in spec["volumes"]}
        mounts = [
            f"{volumes[m['name']]}:{m['mountPath']}:{'ro' if m.get('readOnly') else 'rw'}"
            for m in container["volumeMounts"]
        ]
        environment = self._environment(container)
        command, arguments = (
            [expanded(word, environment) for word in container.get(part, ())]
            for part in ("command", "args")
        )
        if command:  # which replaces the image's arguments too
            command, arguments = command[:1], command[1:] + arguments
        aliases = self.engine.api.create_endpoint_config(aliases=self._names_of(admitted))
        started = self.engine.containers.create(
            container["image"],
            arguments,
            entrypoint=command or None,
            environment=environment | {"no_proxy": "*"},  # an engine may add its host's proxy
            user=f"{identity['runAsUser']}:{identity['runAsGroup']}",
            read_only=limits["readOnlyRootFilesystem"],
            cap_drop=limits["capabilities"]["drop"],
            security_opt=[] if limits["allowPrivilegeEscalation"] else ["no-new-privileges"],
            volumes=mounts,
            network=self._network.name,
            networking_config={self._network.name: aliases},
        )
        self.callback(started.remove, force=True)
        self.callback(lambda: print(started.logs(tail=20).decode()))
        started.start()
        return Pod(spec, started, volumes)

    def refresh(self, pod):
        """Brings a running pod's Secrets and ConfigMaps up to date."""
        for volume in pod.spec["volumes"]:
            if volume.keys() & {"secret", "configMap"}:
                group = pod.spec["securityContext"]["fsGroup"]
                self._project(volume, pod.volumes[volume["name"]], group)

    def _names_of(self, pod):
        """The names of the Services that select a pod."""
        labels = pod["metadata"].get("labels", {})
        names = []
        for service in self._api.get("services")["items"]:
            if service["spec"]["selector"].items() <= labels.items():
                name, namespace = service["metadata"]["name"], service["metadata"]["namespace"]
                names += [name, f"{name}.{namespace}.svc"]
        return names

    def _environment(self, container):
        environment = {}
        for variable in container.get("env", ()):
            if "valueFrom" in variable:
                source = variable["valueFrom"]["secretKeyRef"]
                encoded = self._api.get("secret", source["name"])["data"][source["key"]]
                environment[variable["name"]] = base64.b64decode(encoded).decode()
            else:
                environment[variable["name"]] = expanded(variable.get("value", ""), environment)
        return environment

    def _volume(self, volume, group):
        """Makes a volume's folder, which is root's, and is open to the pod's group."""
        folder = self._folder / secrets.token_hex(8)
        if "persistentVolumeClaim" in volume:
            claim = self._api.get("pvc", volume["persistentVolumeClaim"]["claimName"])
            folder = self._folder / claim["metadata"]["uid"]
        folder.mkdir(exist_ok=True)
        os.chown(folder, 0, group)
        folder.chmod(0o2775)
        if volume.keys() & {"secret", "configMap"}:
            self._project(volume, folder, group)
        return folder

    def _project(self, volume, folder, group):
        """Writes the files to a new folder, and turns one link to it, as a kubelet does."""
        if source := volume.get("secret"):
            encoded, files = self._api.get("secret", source["secretName"])["data"], {}
        else:
            source = volume["configMap"]
            found = self._api.get("configmap", source["name"])
            encoded = found.get("binaryData", {})
            files = {name: text.encode() for name, text in found.get("data", {}).items()}
        files |= {name: base64.b64decode(text) for name, text in encoded.items()}
        version = folder / f"..{secrets.token_hex(4)}"
        version.mkdir(0o755)
        for name, content in files.items():
            (version / name).write_bytes(content)
            os.chown(version / name, 0, group)
            (version / name).chmod(source["defaultMode"] | 0o440)
            if not (folder / name).is_symlink():
                (folder / name).symlink_to(f"..data/{name}")
        (folder / "..next").symlink_to(version.name)
        (folder / "..next").replace(folder / "..data")


def expanded(text, environment):
    """Replaces $(NAME) by a variable that is set, and $$ by $."""

    def replacement(match):
        return "$" if match[0] == "$$" else environment.get(match[1], match[0])

    return re.sub(r"\$\$|\$\((\w+)\)", replacement, text)
