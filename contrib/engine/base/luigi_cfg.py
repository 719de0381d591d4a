"""luigi.cfg as people type it: with quotes, comments after values, empty values, capitals and misspelt keys."""

import configparser
import re
from collections.abc import Iterable

import luigi
from luigi.configuration import LuigiConfigParser, get_config
from luigi.task_register import Register

from contrib.engine.base import resources
from contrib.errors import UserError, did_you_mean

_VERBATIM = {"options", "cluster_options", "setup", "environment", "requirements", "rank"}
"""Lines for a shell or a cluster, in which quotes and # have their own meaning."""
_VALUE = re.compile(r"""(?:"([^"]*)"|'([^']*)'|(.*?))(?:(?:^|\s+)[#;].*)?""", re.DOTALL).fullmatch


class ShellLines(luigi.Parameter[str]):
    """Text in which ${NAME} is for a shell to fill in, and so is hidden from Luigi."""

    def parse(self, x: str) -> str:
        return x.replace("\0", "")


def tidy(sections: Iterable[type[luigi.Config]]) -> None:
    """Rewrite the values of these sections, and each family's resources, as their writer meant them."""
    config = get_config()
    if not isinstance(config, LuigiConfigParser):
        return
    ours = {cls.get_task_family(): cls for cls in sections}
    for section in config.sections():
        home = section.strip().lower()
        keys = {key.lower() for key in config.options(section)} - config.defaults().keys()
        if home not in ours or not keys.issubset(ours[home].get_param_names(True)):
            home = section  # [Query] or [Notify] may well be a task's
        for key, text in config.items(section, raw=True):
            if home in ours:
                name = key.lower()
            elif key in resources.NAMES or (section, key) == ("core", "workers"):
                name = key
            else:
                continue
            value = _meant(name, text, getattr(ours.get(home), name, None))
            if not value or (home, name, value) != (section, key, text):
                config.remove_option(section, key)
                if value:
                    config.set(home, name, value)


def _meant(name: str, text: str, parameter: object) -> str:
    """Return a value without its quotes and comment, in the form that Luigi reads correctly."""
    value = text
    match = _VALUE(text)
    if match and name not in _VERBATIM:
        value = match[1] or match[2] or match[3] or ""
    value = re.sub(r"%%|%(?!\()", "%%", value)  # --output=%j.log
    if isinstance(parameter, ShellLines):
        return value.replace("${", "$\0{")
    if isinstance(parameter, luigi.BoolParameter):
        return str(LuigiConfigParser.BOOLEAN_STATES.get(value.lower(), value))
    return value


def check(classes: Iterable[type[luigi.Task]]) -> None:
    """Refuse misspelt keys and bad values. Luigi would ignore the first, and not say where the second stands."""
    config, by_family = get_config(), {cls.get_task_family(): cls for cls in classes}
    sections = config.sections() if isinstance(config, LuigiConfigParser) else []
    by_lower = {family.lower(): cls for family, cls in by_family.items()}
    for section in sections:
        if cls := by_family.get(section) or by_lower.get(section.strip().lower()):
            _check_keys(section, cls, set(config.options(section)) - config.defaults().keys())
    for family, cls in by_family.items():
        if family not in sections and not issubclass(cls, luigi.Config):
            continue
        for name, parameter in cls.get_params():
            try:
                parameter.has_task_value(family, name)
            except (ValueError, configparser.Error) as error:
                raise UserError(f"The setting [{family}] {name} cannot be read: {error}.") from None


def _check_keys(section: str, cls: type[luigi.Task], typed: set[str]) -> None:
    known = {*cls.get_param_names(True), *getattr(cls, "ignore_unconsumed", ())}
    if not issubclass(cls, luigi.Config):
        known.update(resources.NAMES)
    if section != cls.get_task_family():
        if typed & known or (typed and issubclass(cls, luigi.Config) and section not in Register.task_names()):
            raise UserError(f"luigi.cfg: [{section}] has no effect. Did you mean [{cls.get_task_family()}]?")
    elif unknown := [key for key in sorted(typed) if key.replace("-", "_") not in known]:
        raise UserError(f"luigi.cfg: [{section}] has no key {unknown[0]!r}.{did_you_mean(unknown[0], known)}")
