"""The [storage] section of luigi.cfg."""

import luigi


class storage(luigi.Config):
    retries = luigi.IntParameter(default=5, description="How often a request is repeated after a passing fault")
    timeout = luigi.IntParameter(default=60, description="Seconds of silence after which a request has failed")
    credentials = luigi.Parameter(
        default="auto", description="What jobs need: any of kerberos, proxy and token; or auto, or none"
    )
    token_hosts = luigi.Parameter(default="", description="The HTTPS hosts to which the bearer token may be sent")
    ssh_config = luigi.Parameter(default="", description="Another SSH config file for sftp://")


def listed(value: str) -> list[str]:
    return value.lower().replace(",", " ").split()
