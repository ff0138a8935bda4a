"""Takes each installed library that cntkpy names back to the oldest release that it allows."""

import subprocess
import sys
from importlib import metadata

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

installed = {canonicalize_name(library.name) for library in metadata.distributions()}
pins = {
    f"{requirement.name}=={bound.version}"
    for requirement in map(Requirement, metadata.requires("cntkpy"))
    for bound in requirement.specifier
    if bound.operator == ">=" and canonicalize_name(requirement.name) in installed
}
print(*sorted(pins))
sys.exit(subprocess.call([sys.executable, "-m", "pip", "install", "--quiet", *pins]))
