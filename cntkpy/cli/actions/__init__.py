"""``cntkpy configFile=x.cntk key=value ...``: runs the commands of a CNTK config, as the `cntk` executable did."""

import platform
import time
import warnings
from collections.abc import Sequence
from contextlib import closing

from cntkpy._core.cores import MAX_THREADS, usable_cores
from cntkpy._core.pool import set_thread_count
from cntkpy._formats.atomic import replacing
from cntkpy._formats.config import Config, ConfigError
from cntkpy._formats.config.blocks import variable_names
from cntkpy._formats.config.sources import source_from_arguments
from cntkpy.cli.actions.command import Action
from cntkpy.cli.actions.dumping import Dumping
from cntkpy.cli.actions.keys import Checker
from cntkpy.cli.actions.log import Log
from cntkpy.cli.actions.measuring import CrossValidation, Test
from cntkpy.cli.actions.parallel import Workers
from cntkpy.cli.actions.training import Training
from cntkpy.cli.actions.writing import Writing

ACTIONS: dict[str, type[Action]] = {
    "train": Training,
    "trainRNN": Training,
    "test": Test,
    "eval": Test,
    "cv": CrossValidation,
    "write": Writing,
    "dumpNode": Dumping,
    "dumpNodes": Dumping,
}


def _commands(config: Config) -> list[tuple[str, Config]]:
    listed = config.get("command", "train")
    for name in map(str, listed.as_array()):
        if name not in config:
            blocks = [key for key in config if config.place_of(key)[1]]
            found = f"the config has {', '.join(blocks)}" if blocks else "give the config's path as configFile=FILE"
            message = f"command: there is no block named {name!r}; {found}"
            raise ConfigError(listed.location if "command" in config else config.location, message)
    return [(str(name), config[str(name)].as_block()) for name in listed.as_array()]


def _run(config: Config, commands: list[tuple[str, Config]], log: Log, workers: Workers) -> None:
    if "type" in config:
        raise config["type"].error("is now called precision")
    config.get("precision", "float").as_choice("float", "double")
    steps = []
    for name, block in commands:
        for kind in (value.as_choice(*ACTIONS) for value in block.get("action", "train").as_array()):
            steps.append((f"{name} command ({kind} action)", kind, ACTIONS[kind](block, log, workers)))
    if threads := config.get("numCPUThreads", 0).as_int(maximum=MAX_THREADS):
        set_thread_count(threads if threads > 0 else max(usable_cores() + threads, 1))
    for title, kind, action in steps:
        for line in "", "#" * 78, f"# {title:74} #", "#" * 78, "":
            log(line)
        action.take_device()
        action.run() if action.is_for_all_workers else workers.on_first(action.run)
        if action.is_verbose:
            log(f'Action "{kind}" complete.')
    if (path := config.get("doneFile", "").as_path()) and not workers.rank:
        with replacing(path) as file:
            file.write(f"Successfully finished at {time.strftime('%Y/%m/%d %H:%M:%S')} on {platform.node()}\n".encode())
    log.complete()


def run(arguments: Sequence[str]) -> None:
    text = source_from_arguments(arguments)
    config = Config.from_text(text)
    commands, workers = _commands(config), Workers(config)
    rank = workers.rank if workers.is_parallel else None
    with closing(Log(config, [name for name, _ in commands], rank)) as log, warnings.catch_warnings():
        warnings.showwarning = log.warn  # type: ignore[assignment]
        try:
            Checker(variable_names(text), log).check(config, dict(commands))
            _run(config, commands, log, workers)
        except Exception as error:
            if log.file:
                log(f"EXCEPTION occurred: {error}")
            raise
