"""HDFS, YARN, Kafka and an S3 server, each as real processes on loopback for the length of a `with` block."""

import base64
import json
import os
import shutil
import uuid
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.request import urlopen
from xml.sax.saxutils import escape

import psutil
import pytest
from pyarrow.fs import S3FileSystem

from tests.cluster.jars import jars
from tests.cluster.machines import (
    QUICK_JVM,
    SPARK_BIN,
    descendants,
    environment,
    free_ports,
    listens,
    run,
    running,
    wait_until,
)

S3_KEY, S3_SECRET = "test-key", "test-secret"
KAFKA_USER, KAFKA_PASSWORD = "reader", "test-password"
KAFKA_LOGIN = "org.apache.kafka.common.security.plain.PlainLoginModule"
NAME_SERVICE = "lake"
USER = "analyst"  # who submits jobs. The servers and their containers run as another user.
JAVA_HOME = Path(
    os.environ.get("JAVA_HOME") or Path(shutil.which("java") or "/bin/java").resolve().parents[1]
)
# What a cluster's own spark-defaults.conf would hold, for a cluster of this size.
SMALL_YARN_JOB = {
    "spark.yarn.jars": f"local:{SPARK_BIN.parent}/jars/*",
    "spark.yarn.am.extraJavaOptions": QUICK_JVM,
    "spark.driver.extraJavaOptions": QUICK_JVM,
    "spark.executor.extraJavaOptions": QUICK_JVM,
    "spark.executor.instances": 1,
    "spark.executor.cores": 1,
    "spark.executor.memory": "1g",
    "spark.driver.memory": "1g",
    "spark.yarn.am.waitTime": "20min",
}


def java(class_path, main_class, *arguments, flags=QUICK_JVM):
    options = [*flags.split(), "-Xmx512m", "-Djava.net.preferIPv4Stack=true"]
    options += ["--add-opens=java.base/java.lang=ALL-UNNAMED"]  # for YARN's web pages
    return [JAVA_HOME / "bin/java", *options, "-cp", ":".join(map(str, class_path)), main_class, *arguments]


def addresses(*keys):
    """A free port on loopback for each of these settings."""
    return {key: f"127.0.0.1:{port}" for key, port in zip(keys, free_ports(len(keys)), strict=True)}


def write_hadoop_settings(file, settings):
    entries = (
        f"<property><name>{key}</name><value>{escape(str(value))}</value></property>\n"
        for key, value in settings.items()
    )
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(f"<configuration>\n{''.join(entries)}</configuration>\n")


@dataclass(frozen=True)
class Hdfs:
    conf: Path  # what HADOOP_CONF_DIR names
    address: str  # the NameNode's

    def client(self):
        """It acts as the superuser."""
        from hdfs_native import Client

        return Client(f"hdfs://{self.address}")

    def new_folder(self, content=None):
        """The path of a folder that belongs to USER, with a copy of the local folder `content`."""
        client, path = self.client(), f"/data/{uuid.uuid4().hex[:8]}"
        for folder in (f"/user/{USER}", path):
            client.mkdirs(folder, create_parent=True)
            client.set_owner(folder, USER)
        for file in filter(Path.is_file, content.rglob("*") if content else ()):
            with client.create(f"{path}/{file.relative_to(content)}") as stream:
                stream.write(file.read_bytes())
        for status in client.list_status(path, recursive=True):
            client.set_owner(status.path, USER)
        return path

    def download(self, path, folder):
        client = self.client()
        for status in client.list_status(path, recursive=True):
            if not status.isdir:
                file = folder / Path(status.path).relative_to(path)
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_bytes(client.read(status.path).read())
        return folder


@contextmanager
def hdfs_server(folder, flags=QUICK_JVM, more=None):
    """As on most clusters, URIs name a name service, which only Hadoop's settings can resolve."""
    conf, name_node = folder / "conf", f"{NAME_SERVICE}.only"
    rpc, web = f"dfs.namenode.rpc-address.{name_node}", f"dfs.namenode.http-address.{name_node}"
    bound = addresses(
        rpc, web, "dfs.datanode.address", "dfs.datanode.ipc.address", "dfs.datanode.http.address"
    )
    core = {"fs.defaultFS": f"hdfs://{NAME_SERVICE}", "hadoop.tmp.dir": folder / "data"}
    write_hadoop_settings(conf / "core-site.xml", core | {"fs.permissions.umask-mode": "027"} | (more or {}))
    settings = {
        "dfs.nameservices": NAME_SERVICE,
        f"dfs.ha.namenodes.{NAME_SERVICE}": "only",
        f"dfs.client.failover.proxy.provider.{NAME_SERVICE}": (
            "org.apache.hadoop.hdfs.server.namenode.ha.ConfiguredFailoverProxyProvider"
        ),
        "dfs.datanode.hostname": "127.0.0.1",
        "dfs.replication": 1,
    }
    write_hadoop_settings(conf / "hdfs-site.xml", settings | bound | (more or {}))
    class_path, package = [conf, *jars("hadoop-server")], "org.apache.hadoop.hdfs.server"
    name_node_command = java(class_path, f"{package}.namenode.NameNode", flags=flags)
    run([*name_node_command, "-format", "-nonInteractive"], folder, environment())

    def has_a_data_node():
        with urlopen(f"http://{bound[web]}/jmx?qry=Hadoop:service=NameNode,name=FSNamesystemState") as reply:
            return any(bean["NumLiveDataNodes"] for bean in json.load(reply)["beans"])

    with (
        running(name_node_command, folder, environment()) as first,
        running(
            java(class_path, f"{package}.datanode.DataNode", flags=flags), folder, environment()
        ) as second,
    ):
        wait_until(has_a_data_node, first, second)
        yield Hdfs(conf, bound[rpc])


def is_executor(process):
    with suppress(psutil.NoSuchProcess):
        return "org.apache.spark.executor.YarnCoarseGrainedExecutorBackend" in process.cmdline()


@dataclass(frozen=True)
class Yarn:
    conf: Path
    folder: Path  # holds the containers' working folders and logs
    node_manager: int  # its process id

    def kill_an_executor(self):
        """Sends SIGKILL to its JVM and its Python workers, which ends its container."""
        executor = next(filter(is_executor, descendants(self.node_manager)))
        for process in (executor, *descendants(executor.pid)):
            with suppress(psutil.NoSuchProcess):
                process.kill()

    def logs(self):
        """What each container of the latest application printed."""
        latest = sorted(self.folder.glob("logs/application_*"))[-1:]
        files = sorted(file for application in latest for file in application.glob("*/std*"))
        return "\n".join(f"{file}\n{file.read_text()}" for file in files)


@contextmanager
def yarn_server(folder, hdfs, path, more=None):
    """`path` is the PATH of its containers."""
    conf = Path(shutil.copytree(hdfs.conf, folder / "conf"))
    manager = (
        f"yarn.resourcemanager.{part}address" for part in ("", "scheduler.", "resource-tracker.", "admin.")
    )
    node = (f"yarn.nodemanager.{part}address" for part in ("", "localizer.", "webapp."))
    bound = addresses(*manager, *node, "yarn.resourcemanager.webapp.address")
    settings = {
        "yarn.resourcemanager.scheduler.class": (
            "org.apache.hadoop.yarn.server.resourcemanager.scheduler.fifo.FifoScheduler"
        ),
        "yarn.resourcemanager.nodemanagers.heartbeat-interval-ms": 200,
        "yarn.resourcemanager.am.max-attempts": 1,
        "yarn.nodemanager.hostname": "127.0.0.1",
        "yarn.nodemanager.local-dirs": folder / "local",
        "yarn.nodemanager.log-dirs": folder / "logs",
        "yarn.nodemanager.resource.memory-mb": 24 << 10,  # only promised: the tests use little of it
        "yarn.nodemanager.vmem-check-enabled": "false",
        "yarn.nodemanager.disk-health-checker.enable": "false",
        "yarn.nodemanager.env-whitelist": "JAVA_HOME,PATH,LANG,SPARK_LOCAL_IP,JAVA_TOOL_OPTIONS",
    }
    write_hadoop_settings(conf / "yarn-site.xml", settings | bound | (more or {}))
    class_path, package = [conf, *jars("hadoop-server")], "org.apache.hadoop.yarn.server"
    env = environment(JAVA_HOME=JAVA_HOME, PATH=path)
    commands = [
        java(class_path, f"{package}.{name}")
        for name in ("resourcemanager.ResourceManager", "nodemanager.NodeManager")
    ]
    with ExitStack() as stack:
        first = stack.enter_context(running(commands[0], folder, env))
        tracker = bound["yarn.resourcemanager.resource-tracker.address"]
        wait_until(
            lambda: listens(int(tracker.partition(":")[2])), first
        )  # or the node pauses for 30 seconds
        second = stack.enter_context(running(commands[1], folder, env))
        wait_until(lambda: "Registered with ResourceManager" in second.log.read_text(), first, second)
        yield Yarn(conf, folder, second.pid)
    shutil.rmtree(folder / "local", ignore_errors=True)  # it holds unpacked environments, which are large


@dataclass(frozen=True)
class Kafka:
    address: str
    secured_address: str  # the same broker, for clients with KAFKA_USER's password

    def new_topic(self, partitions=3, name=None):
        from kafka import KafkaAdminClient

        name = name or f"topic-{uuid.uuid4().hex[:8]}"
        with KafkaAdminClient(bootstrap_servers=self.address) as admin:
            admin.create_topics({name: {"num_partitions": partitions, "replication_factor": 1}})
        return name

    def send(self, topic, values, partitions=3, keys=None):
        """Deals the messages out to the partitions. Returns the partition and offset of each."""
        from kafka import KafkaProducer

        producer = KafkaProducer(bootstrap_servers=self.address)
        sent = [
            producer.send(topic, value, keys[number] if keys else b"key", partition=number % partitions)
            for number, value in enumerate(values)
        ]
        producer.close()
        return [(each.get().partition, each.get().offset) for each in sent]

    def delete_before(self, topic, offset):
        """What the topic's retention does in time, here to its first partition."""
        from kafka import KafkaAdminClient, TopicPartition

        with KafkaAdminClient(bootstrap_servers=self.address) as admin:
            admin.delete_records({TopicPartition(topic, 0): offset})


@contextmanager
def kafka_server(folder):
    plain, secured, controller = addresses("plain", "secured", "controller").values()
    listeners = f"PLAINTEXT://{plain},SASL_PLAINTEXT://{secured}"
    settings = {
        "process.roles": "broker,controller",
        "node.id": 1,
        "listeners": f"{listeners},CONTROLLER://{controller}",
        "advertised.listeners": listeners,
        "listener.security.protocol.map": (
            "PLAINTEXT:PLAINTEXT,SASL_PLAINTEXT:SASL_PLAINTEXT,CONTROLLER:PLAINTEXT"
        ),
        "controller.listener.names": "CONTROLLER",
        "controller.quorum.voters": f"1@{controller}",
        "sasl.enabled.mechanisms": "PLAIN",
        "listener.name.sasl_plaintext.plain.sasl.jaas.config": (
            f'{KAFKA_LOGIN} required user_{KAFKA_USER}="{KAFKA_PASSWORD}";'
        ),
        "log.dirs": folder / "data",
        "log.cleaner.enable": "false",
        "auto.create.topics.enable": "false",
        "offsets.topic.replication.factor": 1,
        "transaction.state.log.replication.factor": 1,
        "transaction.state.log.min.isr": 1,
        "transaction.state.log.num.partitions": 1,
    }
    file, class_path = folder / "server.properties", jars("kafka-server")
    file.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
    cluster_id = base64.urlsafe_b64encode(b"sparkpool-broker").decode().rstrip("=")
    run(
        java(class_path, "kafka.tools.StorageTool", "format", "-t", cluster_id, "-c", file),
        folder,
        environment(),
    )
    with running(java(class_path, "kafka.Kafka", file), folder, environment()) as broker:
        wait_until(lambda: "Kafka Server started" in broker.log.read_text(), broker)
        yield Kafka(plain, secured)


@contextmanager
def s3_server(folder, buckets=("bucket",)):
    """SeaweedFS. Gives the variables that lead the AWS SDK to it."""
    weed = shutil.which(os.environ.get("SPARKPOOL_WEED", "weed")) or pytest.skip("needs SeaweedFS's weed")
    identity = {
        "name": "test",
        "credentials": [{"accessKey": S3_KEY, "secretKey": S3_SECRET}],
        "actions": ["Admin"],
    }
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    flags = [
        f"{part}.{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("port", "port.grpc")
    ]
    ports = dict(zip(flags, free_ports(len(flags)), strict=True))
    command = [weed, "server", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"]
    command += ["-s3", "-s3.config=s3.json", "-s3.port.iceberg=0", "-s3.localSocket=s3.sock"]
    command += ["-filer.localSocket=filer.sock", "-master.volumeSizeLimitMB=64", "-volume.max=50"]
    command += ["-volume.minFreeSpace=0", "-volume.preStopSeconds=0"]
    command += [f"-{flag}={port}" for flag, port in ports.items()]
    endpoint = f"http://127.0.0.1:{ports['s3.port']}"
    variables = {
        "AWS_ACCESS_KEY_ID": S3_KEY,
        "AWS_SECRET_ACCESS_KEY": S3_SECRET,
        "AWS_REGION": "us-east-1",
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ENDPOINT_URL_S3": endpoint,
        "AWS_EC2_METADATA_DISABLED": "true",
    }

    def takes_files():
        store = S3FileSystem(endpoint_override=endpoint, region="us-east-1", allow_bucket_creation=True)
        for bucket in buckets:
            store.create_dir(bucket)
            with store.open_output_stream(f"{bucket}/ready") as file:
                file.write(b"yes")
        return True

    with pytest.MonkeyPatch.context() as patch, running(command, folder, environment(**variables)) as server:
        for name, value in variables.items():
            patch.setenv(name, value)
        wait_until(takes_files, server)
        yield variables
