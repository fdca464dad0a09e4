"""`recnn cache` and `recnn backbones`."""

from ..console import human_bytes, show, table
from ..data import cache
from ..settings import backbone_catalogue


def main_cache(action: str) -> None:
    if action == "clear":
        show(f"Freed {human_bytes(cache.trim(-1))} in {cache.cache_root()}.")
        for entry in cache.entries():
            show(f"Kept, as a run is using it: {entry.description}.")
        return
    sizes = [(entry.description, entry.bytes) for entry in cache.entries()]
    sizes.append((f"All, in {cache.cache_root()}", sum(size for _, size in sizes)))
    sizes.append(("The limit, from RECNN_CACHE_GB", int(cache.size_limit())))
    show(table((name, human_bytes(size)) for name, size in sizes))


def main_backbones() -> None:
    show(f"{'name':21}{'parameters':>11}  {'weights':40}licence")
    for name, entry in sorted(backbone_catalogue().items()):
        own = "Keras's own file" if "application" in entry else "none"
        weights = entry.get("hub") or (f"a local {entry['file']}" if "file" in entry else own)
        size = f"{entry['parameters'] / 1e6:.2f} M"
        show(f"{name:21}{size:>11}  {weights:40}{entry.get('licence', '')}".rstrip())
