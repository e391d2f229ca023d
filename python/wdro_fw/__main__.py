"""`python -m wdro_fw`: the version, the instruction set and what each plugin registered."""

import sys

from wdro_fw import __version__, _native
from wdro_fw.plugins.registry import KINDS, Registry


def main() -> int:
    """Return 1 if a plugin is broken or a name is taken twice."""
    registry = Registry()
    registry.load_installed()
    print(f"wdro_fw {__version__}")
    print(f"instruction set: {_native.INSTRUCTION_SET} (available: {', '.join(_native.AVAILABLE)})")

    packages: dict[str, dict[str, list[str]]] = {}
    faults = [f"{package} was skipped. {why}" for package, why in registry.failures.items()]
    for contract, (kind, _) in KINDS.items():
        for name, entries in registry.entries[contract].items():
            for entry in entries:
                packages.setdefault(entry.package, {}).setdefault(kind, []).append(name)
            if len(entries) > 1:
                owners = " and ".join(entry.package for entry in entries)
                faults.append(f"The {kind} {name!r} is registered by both {owners}.")
    for package, kinds in packages.items():
        print(f"\n{package}")
        for kind, names in kinds.items():
            print(f"  {kind}: {', '.join(names)}")
    for fault in faults:
        print(f"\nerror: {fault}")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
