"""MIT Kerberos on loopback, and the settings with which Hadoop's servers demand it."""

import os
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tests.cluster.machines import ROOT, environment, free_ports, listens, run, running, wait_until

PROGRAMS = Path(os.environ.get("SPARKPOOL_KRB5", ROOT / ".venv/krb5"))
REALM = "LAKE.TEST"
_SERVICE = f"hadoop/localhost@{REALM}"
_CONFIGURATION = """
[libdefaults]
default_realm = {realm}
dns_lookup_kdc = false
dns_canonicalize_hostname = false
qualify_shortname = ""
rdns = false
udp_preference_limit = 1
[realms]
{realm} = {{
    kdc = 127.0.0.1:{port}
    kdc_listen = 127.0.0.1:{port}
    kdc_tcp_listen = 127.0.0.1:{port}
    database_name = {folder}/principals
    key_stash_file = {folder}/stash
}}
"""


@dataclass(frozen=True)
class Kerberos:
    folder: Path

    @property
    def keytab(self):
        """It has the keys of the servers and of the user."""
        return self.folder / "all.keytab"

    @property
    def variables(self):
        """What lets a program find this realm. They give it no ticket."""
        file = self.folder / "krb5.conf"
        return {
            "KRB5_CONFIG": str(file),
            "KRB5_KDC_PROFILE": str(file),
            "KRB5CCNAME": f"FILE:{self.folder}/no-tickets",
            "JAVA_TOOL_OPTIONS": f"-Djava.security.krb5.conf={file}",
        }

    def log_in(self, user):
        """The variables of someone who has run `kinit`."""
        variables = self.variables | {"KRB5CCNAME": f"FILE:{self.folder}/tickets"}
        run([PROGRAMS / "bin/kinit", "-kt", self.keytab, user], self.folder, environment(**variables))
        return variables

    @property
    def hadoop_settings(self):
        settings = {
            "hadoop.security.authentication": "kerberos",
            "hadoop.http.authentication.type": "simple",
            "dfs.block.access.token.enable": "true",
            "dfs.data.transfer.protection": "authentication",
            "ignore.secure.ports.for.testing": "true",  # or the DataNode wants HTTPS or root's ports
        }
        for server in ("dfs.namenode", "dfs.datanode"):
            settings |= {f"{server}.kerberos.principal": _SERVICE, f"{server}.keytab.file": self.keytab}
        for server in ("yarn.resourcemanager", "yarn.nodemanager"):
            settings |= {f"{server}.principal": _SERVICE, f"{server}.keytab": self.keytab}
        return settings


@contextmanager
def kerberos_server(folder, user):
    (port,), kerberos = free_ports(1), Kerberos(folder)
    (folder / "krb5.conf").write_text(_CONFIGURATION.format(realm=REALM, port=port, folder=folder))
    env = environment(**kerberos.variables)
    run([PROGRAMS / "sbin/kdb5_util", "create", "-s", "-P", "test-password"], folder, env)
    for principal in (_SERVICE, user):
        for request in (["addprinc", "-randkey"], ["ktadd", "-k", kerberos.keytab]):
            run([PROGRAMS / "sbin/kadmin.local", *request, principal], folder, env)
    with running([PROGRAMS / "sbin/krb5kdc", "-n"], folder, env) as server:
        wait_until(lambda: listens(port), server)
        yield kerberos
