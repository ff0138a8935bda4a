"""CNTK's config syntax.

`sources` gathers files, includes and arguments into one `Text`, which remembers where each line came from. `syntax`
cuts text into entries and array items. `blocks` looks keys up and converts values. A value stays text until it is
read, so a block may hold another language, such as NDL: its parser takes `Value.statements()` or `Value.text` and
reports errors through `Text.error`.
"""

from cntkpy._formats.config.blocks import Config, Value
from cntkpy._formats.config.sources import listed_paths, source_from_file, source_from_string
from cntkpy._formats.config.syntax import split_entry, split_items, split_statements
from cntkpy._formats.config.text import ConfigError, Location, Text
