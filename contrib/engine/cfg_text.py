"""luigi.cfg as people type it: with quotes, comments after values, empty values, capitals and misspelt keys."""

import configparser
import re
from collections.abc import Iterable

import luigi
from luigi.configuration import LuigiConfigParser, get_config

from contrib.engine import resources
from contrib.errors import UserError, did_you_mean

_VERBATIM = {"options", "cluster_options", "setup", "environment", "requirements", "rank"}
"""Lines for a shell or a cluster, in which quotes and # have their own meaning."""
_VALUE = re.compile(r"""(?:"([^"]*)"|'([^']*)'|(.*?))(?:(?:^|\s+)[#;].*)?""", re.DOTALL).fullmatch


class ShellLines(luigi.Parameter[str]):
    """Text in which ${NAME} is for a shell to fill in, and so is hidden from Luigi."""

    def parse(self, x: str) -> str:
        return x.replace("\0", "")


def tidy(sections: Iterable[type[luigi.Config]]) -> None:
    """Make the values of these sections, and each family's resources, what their writer meant."""
    config, ours = get_config(), {cls.get_task_family(): cls for cls in sections}
    for section in config.sections() if isinstance(config, LuigiConfigParser) else ():
        home = section.strip().lower() if section.strip().lower() in ours else section
        for key, text in config.items(section, raw=True):
            name = key.lower() if home in ours else key
            if (home in ours or key in resources.NAMES) and (match := _VALUE(text)):
                value = text if name in _VERBATIM else match[1] or match[2] or match[3] or ""
                value = re.sub(r"%%|%(?!\()", "%%", value)  # --output=%j.log
                if isinstance(parameter := getattr(ours.get(home), name, None), ShellLines):
                    value = value.replace("${", "$\0{")
                elif isinstance(parameter, luigi.BoolParameter):
                    value = str(config.BOOLEAN_STATES.get(value.lower(), value))
                if not value or (home, name, value) != (section, key, text):
                    config.remove_option(section, key)
                    if value:
                        config.set(home, name, value)


def check(sections: Iterable[type[luigi.Config]]) -> None:
    """Luigi would only warn of an unknown key, and would not say what is wrong with a value."""
    config = get_config()
    for cls in sections:
        section, known = cls.get_task_family(), dict(cls.get_params())
        typed = config.options(section) if isinstance(config, LuigiConfigParser) and config.has_section(section) else ()
        for key in typed:
            if key.replace("-", "_") not in known and not config.has_option(config.default_section, key):
                raise UserError(f"luigi.cfg: [{section}] has no key {key!r}.{did_you_mean(key, known)}")
        for name, parameter in known.items():
            try:
                parameter.has_task_value(section, name)
            except (ValueError, configparser.Error) as error:
                raise UserError(f"The setting [{section}] {name} cannot be read: {error}.") from None
