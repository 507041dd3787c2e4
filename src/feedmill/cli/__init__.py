"""The command line. Commands import the library when they run, so that --help is quick."""

import gc
import os
import sys
import warnings
from typing import NoReturn

import click

from feedmill.cli import quota
from feedmill.cli.convert import convert
from feedmill.cli.embed import embed
from feedmill.cli.head import head
from feedmill.cli.inspect import inspect
from feedmill.cli.movielens import movielens
from feedmill.cli.pack import pack
from feedmill.cli.terminal import tell
from feedmill.cli.verify import verify
from feedmill.cli.webrpg import webrpg
from feedmill.errors import FeedmillError, FeedmillWarning, UsageError

_FAILED, _WRONG_USAGE, _INTERRUPTED, _PIPE_CLOSED = 1, 2, 130, 141

_debug = click.option("--debug", is_flag=True, expose_value=False, help="Show tracebacks.")


@click.group(
    commands=[*map(_debug, (convert, embed, pack, head, inspect, verify, movielens, webrpg))],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="feedmill", message="feedmill %(version)s")
@_debug
def feedmill() -> None:
    """The last mile between data and a training loop.

    \b
    Example:
      feedmill convert clicks.csv train/ --to tfrecord --hash user_id,item_id --shards 64
    """


def main() -> NoReturn:
    quota.share_with_libraries()
    status = run(sys.argv[1:])
    # Or Python would spend a tenth of a second on collecting every module at exit.
    gc.freeze()
    sys.exit(status)


def run(arguments: list[str]) -> int:
    """Runs one command, and gives its exit status."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("always", FeedmillWarning)
            warnings.showwarning = lambda message, *_, **__: tell("warning", str(message))
            with feedmill.make_context("feedmill", list(arguments)) as context:
                feedmill.invoke(context)
            sys.stdout.flush()
    except click.exceptions.Exit as stop:
        return stop.exit_code
    except click.ClickException as error:
        error.show()
        return error.exit_code
    except KeyboardInterrupt:
        tell("interrupted", "a write that was under way resumes if you run the command again.")
        return _INTERRUPTED
    except BrokenPipeError:
        # Or Python would complain when it flushes stdout at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _PIPE_CLOSED
    except Exception as error:
        if "--debug" in arguments:
            raise
        if isinstance(error, FeedmillError):
            tell("error", str(error))
        else:
            tell("error", f"unexpected {type(error).__name__}: {error}\nFor details, add --debug.")
        return _WRONG_USAGE if isinstance(error, UsageError) else _FAILED
    return 0
