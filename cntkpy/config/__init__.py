"""Networks described in CNTK's config files and its network description language, NDL."""

from cntkpy._formats.config import ConfigError
from cntkpy.config.builders import network_from_config, network_from_ndl
from cntkpy.config.files import load_network
from cntkpy.config.network import Network

__all__ = ["ConfigError", "Network", "load_network", "network_from_config", "network_from_ndl"]
