"""What the tasks that run a tool share: its options, image, resources and checks."""

from typing import ClassVar

import luigi

from contrib import File, Task
from tasks.metagenomics import preflight
from tasks.metagenomics.inputs import InstalledProgram
from tasks.metagenomics.options import Options
from tasks.metagenomics.study import Study

GB = 1 << 30


class ToolTask(Task):
    """Resources follow the size of the database, which is most of what these tools hold in memory."""

    tool: ClassVar[str]
    config = luigi.Parameter()

    @property
    def study(self) -> Study:
        return Study(self.config)

    @property
    def options(self) -> Options:
        return self.study.options(self.tool)

    @property
    def container(self) -> str | None:
        return self.study.image(self.tool)

    def database_bytes(self) -> int:
        raise NotImplementedError

    def working_bytes(self) -> int:
        """What it needs beyond its database and the 2 GB that every tool is given."""
        return 0

    @property
    def cpus(self) -> int:
        # With a small database the time goes to single-threaded Python, so a core does more on another sample.
        return 8 if self.database_bytes() > GB // 2 else 1

    @property
    def memory(self) -> str:
        return f"{2 + min(30, round(2 * self.database_bytes() / GB)) + self.working_bytes() // GB}GB"

    def check(self) -> None:
        preflight.check_study(self.config)

    def installed(self) -> list[luigi.Task]:
        """The programs and files that the command uses. An image counts as a whole."""
        needed = [] if self.container else self.study.programs(self.tool)
        versions = [InstalledProgram(program.command) for program in needed if program.counts]
        return [*versions, *map(File, self.options.files)]
