"""Reading luigi.cfg: its profiles, and its values as people type them, with quotes, comments and capitals."""

import configparser
import os
import re
from collections.abc import Iterable

import luigi
from luigi.configuration import LuigiConfigParser, get_config
from luigi.task_register import Register

from contrib.engine.base import extensions, luigi_patches, resources
from contrib.errors import UserError, did_you_mean

_VERBATIM = {"options", "cluster_options", "setup", "environment", "requirements", "rank"}
"""Lines for a shell or a cluster, in which quotes and # have their own meaning."""
_VALUE = re.compile(r"""(?:"([^"]*)"|'([^']*)'|(.*?))(?:(?:^|\s+)[#;].*)?""", re.DOTALL).fullmatch
_PROFILE = re.compile(r"\s*profile[ :.]+(\S+)\s*", re.IGNORECASE).fullmatch
Sections = dict[str, dict[str, str]]
_last_read: Sections | None = None
"""What the files have put into Luigi's config. The program itself has set the rest."""


class ShellLines(luigi.Parameter[str]):
    """Text in which ${NAME} is for a shell to fill in, and so is hidden from Luigi."""

    def parse(self, x: str) -> str:
        return x.replace("\0", "")


def load(sections: Iterable[type[luigi.Config]], profile: str = "") -> None:
    """Bring Luigi's config up to date with its files, and with the profile that is chosen."""
    global _last_read
    live = get_config()
    if not isinstance(live, LuigiConfigParser):
        if profile:
            raise UserError(f"--profile {profile}: profiles need luigi.cfg, and this project uses TOML.")
        return
    config = _from_files()
    before = _raw(config) if _last_read is None else _last_read
    _apply_profile(config, profile)
    _tidy(config, sections)
    _last_read = _raw(config)
    for section in before | _last_read:
        if before.get(section) != _last_read.get(section):
            _replace_section(live, section, before.get(section, {}), _last_read.get(section, {}))


def _from_files() -> LuigiConfigParser:
    config = LuigiConfigParser()
    try:
        config.read(luigi_patches.config_files())
    except (configparser.Error, UnicodeDecodeError) as error:
        raise UserError(f"luigi.cfg cannot be read. {error}") from None
    return config


def _raw(config: LuigiConfigParser) -> Sections:
    inherited = config.defaults().items()
    found = {config.default_section: dict(inherited)}
    for section in config.sections():
        found[section] = dict(item for item in config.items(section, raw=True) if item not in inherited)
    return found


def _replace_section(live: LuigiConfigParser, section: str, old: dict[str, str], new: dict[str, str]) -> None:
    values = luigi_patches.raw_section(live, section)
    for key in old:
        values.pop(key, None)
    values.update(new)
    if not values:
        live.remove_section(section)


def has_profile(name: str) -> bool:
    return name in _profiles(_from_files())


def _profiles(config: LuigiConfigParser) -> dict[str, str]:
    return {match[1]: section for section in config.sections() if (match := _PROFILE(section))}


def _apply_profile(config: LuigiConfigParser, chosen: str) -> None:
    """Copy the chosen profile's keys into their sections, and remove every profile's own section."""
    profiles, written = _profiles(config), _raw(config)
    default = _meant("profile", written.get("greenpipe", {}).get("profile", ""), None)
    name = chosen or os.environ.get("GREENPIPE_PROFILE") or default
    for section in profiles.values():
        config.remove_section(section)
    if not name:
        return
    if name not in profiles:
        raise UserError(f"luigi.cfg has no section [profile {name}].{did_you_mean(name, profiles)}")
    for typed, text in written[profiles[name]].items():
        section, _, key = typed.rpartition(".")
        if not section:
            section = "core" if key.lower() == "workers" else "greenpipe"
        section = next((other for other in config.sections() if other.lower() == section.lower()), section)
        luigi_patches.raw_section(config, section)[key.lower() if section == "core" else key] = text


def _tidy(config: LuigiConfigParser, sections: Iterable[type[luigi.Config]]) -> None:
    """Rewrite the values of these sections, and each family's resources, as their writer meant them."""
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


def check_profile() -> None:
    """A misspelt section in a profile would have no effect. One that the file also has is taken to be meant."""
    written = _from_files().sections()
    known = {*Register.task_names(), "resources", *written}
    known.update(name for extension in extensions.active for name in extension.secret_sections)
    if unknown := (_last_read or {}).keys() - known - {configparser.DEFAULTSECT}:
        name = min(unknown)
        advice = did_you_mean(name, known) or f" If it is meant, add an empty section [{name}]."
        raise UserError(f"luigi.cfg: the profile sets a key of [{name}], which nothing reads.{advice}")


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
