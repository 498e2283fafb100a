import pytest

from converter import cli


@pytest.fixture
def run(capsys):
    """The command line in this process. Gives its status, its output and its errors."""

    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            cli.main(arguments)
        return stop.value.code, *capsys.readouterr()

    return run
