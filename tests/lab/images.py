"""Container images' archives, laid out as Docker and the OCI specification have them."""

import gzip
import hashlib
import io
import json
import subprocess
import tarfile

OCI = "application/vnd.oci.image"


class HardLink(str):
    pass


def tar(members):
    """`members` maps each name to bytes, a link's target, a HardLink, or None for a folder."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for name, content in members.items():
            info = tarfile.TarInfo(name)
            # Not writable, as a root user's images often are.
            info.mode = 0o500
            if content is None:
                info.type = tarfile.DIRTYPE
            elif isinstance(content, str):
                info.type = tarfile.LNKTYPE if isinstance(content, HardLink) else tarfile.SYMTYPE
                info.linkname = content
            else:
                info.size = len(content)
            archive.addfile(info, io.BytesIO(content) if info.size else None)
    return packed.getvalue()


def zstd(data):
    return subprocess.run(["zstd", "-1"], input=data, capture_output=True, check=True).stdout


def sha256(data):
    return hashlib.sha256(data).hexdigest()


def configuration(layers, env=(), architecture="amd64"):
    rootfs = {"type": "layers", "diff_ids": [f"sha256:{sha256(layer)}" for layer in layers]}
    made = {"os": "linux", "architecture": architecture, "config": {"Env": env}, "rootfs": rootfs}
    return json.dumps(made).encode()


def docker_archive(images, env=None):
    """The layout before Docker 25, in which a repeated layer is a link. `images` go by tag."""
    members, manifest, seen = {}, [], {}
    for tag, layers in images.items():
        config = configuration(layers, env)
        members[f"{sha256(config)}.json"] = config
        names = [f"{sha256(f'{tag}{n}'.encode())}/layer.tar" for n in range(len(layers))]
        for name, layer in zip(names, layers, strict=True):
            members[name] = f"../{seen[layer]}" if layer in seen else layer
            seen.setdefault(layer, name)
        manifest.append({"Config": f"{sha256(config)}.json", "RepoTags": [tag], "Layers": names})
    return tar(members | {"manifest.json": json.dumps(manifest).encode()})


def oci_archive(tag, architectures, env=None, docker=False):
    """An index of several platforms, with gzip and zstd layers in turn. One was never pulled.

    With `docker`, it also has the manifest.json of Docker 25 and later.
    """
    members = {"oci-layout": b'{"imageLayoutVersion": "1.0.0"}'}

    def blob(kind, data, **more):
        data = data if isinstance(data, bytes) else json.dumps(data).encode()
        members[f"blobs/sha256/{sha256(data)}"] = data
        return {
            "mediaType": f"{OCI}.{kind}",
            "digest": f"sha256:{sha256(data)}",
            "size": len(data),
        } | more

    def member(descriptor):
        return "blobs/" + descriptor["digest"].replace(":", "/")

    manifests = [
        {"digest": "sha256:" + "0" * 64, "platform": {"os": "linux", "architecture": "s390x"}}
    ]
    for architecture, layers in architectures.items():
        config = blob("config.v1+json", configuration(layers, env, architecture))
        packed = [
            blob("layer.v1.tar+zstd", zstd(one))
            if n % 2
            else blob("layer.v1.tar+gzip", gzip.compress(one, 1))
            for n, one in enumerate(layers)
        ]
        image = {"schemaVersion": 2, "config": config, "layers": packed}
        platform = {"os": "linux", "architecture": architecture}
        manifests.append(blob("manifest.v1+json", image, platform=platform))
        if docker and "manifest.json" not in members:
            listed = {"Config": member(config), "RepoTags": [tag], "Layers": [*map(member, packed)]}
            members["manifest.json"] = json.dumps([listed]).encode()
    statement = {"config": blob("config.v1+json", {"os": "unknown"}), "layers": []}
    manifests.append(blob("manifest.v1+json", statement, platform={"os": "unknown"}))
    named = {"org.opencontainers.image.ref.name": tag}
    index = blob("index.v1+json", {"schemaVersion": 2, "manifests": manifests}, annotations=named)
    return tar(members | {"index.json": json.dumps({"manifests": [index]}).encode()})
