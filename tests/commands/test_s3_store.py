"""The agent's S3 store against MinIO, over TLS on loopback."""

import contextlib
import hashlib
import os
import random
import secrets
import socket
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qs

import boto3
import pytest
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from slackwater.agent.checkpoint.contents import DamagedImage, UnreachableImage
from slackwater.agent.stores import worker
from slackwater.api.images import ImageReport
from tests.testbed import paths, software
from tests.testbed.steps import run, wait_until
from tests.unit.image_nodes import CLUSTER, FILES, NAME, Node, files_in, flip, in_loop, until

# More parts than move at once.
LARGE = FILES | {"pages-2.img": random.Random(1).randbytes(60_000_001)}
FOLDER = f"team/images/{CLUSTER}"


class Minio:
    def __init__(self, home):
        self.home, self.keys = home, (secrets.token_hex(10), secrets.token_hex(20))
        self.authority = home / "public.crt"
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.address = f"127.0.0.1:{free.getsockname()[1]}"
        run(
            *("openssl", "req", "-x509", "-nodes", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"),
            *("-subj", "/CN=minio", "-addext", "subjectAltName=IP:127.0.0.1"),
            *("-keyout", home / "private.key", "-out", self.authority),
        )
        self.client = boto3.Session(*self.keys, region_name="us-east-1").client(
            "s3",
            endpoint_url=f"https://{self.address}",
            verify=str(self.authority),
            config=Config(proxies={}, retries={"total_max_attempts": 1}),
        )

    def start(self):
        settings = {"MINIO_UPDATE": "off", "MINIO_CALLHOME_ENABLE": "off", "MINIO_BROWSER": "off"}
        settings |= {"MINIO_ROOT_USER": self.keys[0], "MINIO_ROOT_PASSWORD": self.keys[1], "HOME": self.home}
        options = ["--quiet", f"--address={self.address}", f"--certs-dir={self.home}"]
        program = paths.S3_SERVER / "bin/minio"
        self._process = subprocess.Popen([program, "server", *options, self.home / "data"], env=settings)
        wait_until(self._answers, "MinIO answers", timeout=60)

    def stop(self):
        self._process.kill()
        self._process.wait()

    def _answers(self):
        with contextlib.suppress(BotoCoreError, ClientError):
            return self.client.list_buckets()


class Bucket:
    """A new one, and the Secret for it."""

    def __init__(self, server, root):
        self.client, self.name, self.root = server.client, f"bucket-{secrets.token_hex(4)}", root
        self.client.create_bucket(Bucket=self.name)
        self.settings = {
            "bucket": self.name,
            "prefix": "/team/images/",
            "endpoint": f"https://{server.address}",
            "region": "us-east-1",
        }
        self.secret = root / "secret"
        self.secret.mkdir()
        (self.secret / "AWS_ACCESS_KEY_ID").write_text(f"{server.keys[0]}\n")
        (self.secret / "AWS_SECRET_ACCESS_KEY").write_text(server.keys[1])
        (self.secret / "ca.crt").write_text(server.authority.read_text())
        self.place = {"kind": "s3", "cluster": CLUSTER, "secret": str(self.secret), **self.settings}

    def node(self, name="holder"):
        return Node(self.root, name, host="", store="S3", s3=self.settings)

    async def store(self, files=FILES):
        """Without a worker process, for speed."""
        holder = self.node()
        saved = await holder.save(files=files)
        worker.upload(self.place, NAME, saved.digest, str(holder.images.path(NAME)))
        return saved

    def fetch(self, saved):
        into = self.root / secrets.token_hex(4)
        into.mkdir()
        worker.fetch(self.place, NAME, saved.digest, str(into))
        return files_in(into)

    def objects(self):
        return {each["Key"] for each in self.client.list_objects_v2(Bucket=self.name).get("Contents", ())}

    def write(self, key, content=b"x"):
        self.client.put_object(Bucket=self.name, Key=key, Body=content)

    def unfinished_uploads(self, key):
        return self.client.list_multipart_uploads(Bucket=self.name, Prefix=key).get("Uploads", [])


def checksums(files):
    return {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    software.install_servers()
    with pytest.MonkeyPatch.context() as patch:
        for name in [
            name for name in os.environ if name.startswith("AWS_") or name.lower().endswith("_proxy")
        ]:
            patch.delenv(name)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        home = tmp_path_factory.mktemp("minio")
        patch.setenv("HOME", str(home))
        server = Minio(home)
        try:
            server.start()
            yield server
        finally:
            server.stop()


@pytest.fixture
def bucket(server, tmp_path):
    return Bucket(server, tmp_path)


@in_loop
async def test_a_large_image_goes_up_in_parts_and_comes_back(bucket):
    async with bucket.node() as holder, bucket.node("taker") as taker:
        saved = await holder.save(files=LARGE)
        store = holder.grants.checkpoints.store_name
        assert await holder.upload(saved) == ImageReport(held=True, stored_in=store)
        assert bucket.objects() == {f"{FOLDER}/{NAME}/{file}" for file in (*LARGE, "manifest.json")}
        large = bucket.client.head_object(Bucket=bucket.name, Key=f"{FOLDER}/{NAME}/pages-2.img")
        assert large["ETag"].endswith('-8"')

        taker.order(saved, in_store=True)
        await taker.keeper.obtain(NAME, saved.digest)
        assert checksums(taker.files()) == checksums(LARGE)


@pytest.mark.parametrize(
    ("file", "content", "words"),
    [
        ("core-1.img", b"REGISTERS", "core-1.img does not match its checksum"),
        ("core-1.img", b"re", "core-1.img has 2 of 9 bytes"),
        ("core-1.img", b"", "core-1.img (is too short|has 0 of)"),
        ("core-1.img", None, "core-1.img is missing"),
        ("manifest.json", b'{"formatVersion": 2, "files": {}}', "does not match the recorded digest"),
        ("manifest.json", None, "manifest.json is missing"),
    ],
)
@in_loop
async def test_an_altered_object_is_refused(bucket, file, content, words):
    saved, key = await bucket.store(), f"{FOLDER}/{NAME}/{file}"
    if content is None:
        bucket.client.delete_object(Bucket=bucket.name, Key=key)
    else:
        bucket.write(key, content)
    with pytest.raises(DamagedImage, match=words):
        bucket.fetch(saved)


@in_loop
async def test_a_planted_object_does_not_come_along(bucket):
    saved = await bucket.store()
    bucket.write(f"{FOLDER}/{NAME}/planted.img")
    assert checksums(bucket.fetch(saved)) == checksums(FILES)


@in_loop
async def test_a_damaged_copy_never_replaces_a_good_one(bucket):
    saved, local = await bucket.store(LARGE), bucket.root / "holder/images" / NAME
    flip(local / "pages-2.img")
    with pytest.raises(DamagedImage, match=r"pages-2\.img does not match"):
        worker.upload(bucket.place, NAME, saved.digest, str(local))
    assert bucket.unfinished_uploads(f"{FOLDER}/{NAME}/pages-2.img") == []
    assert checksums(bucket.fetch(saved)) == checksums(LARGE)


@in_loop
async def test_the_parts_of_a_killed_upload_are_cleaned_by_the_next_and_by_the_collector(bucket):
    key, files = f"{FOLDER}/{NAME}/pages.img", {"pages.img": LARGE["pages-2.img"]}

    async def cut_off_an_upload():
        async with bucket.node() as holder:
            holder.order(await holder.save(files=files), upload=True)
            await until(lambda: bucket.unfinished_uploads(key))
            holder.grant(transfers={})
        assert bucket.unfinished_uploads(key)

    await cut_off_an_upload()
    await bucket.store(files)
    assert bucket.unfinished_uploads(key) == []

    await cut_off_an_upload()
    assert worker.collect(bucket.place, [NAME]) == {"images": [], "problem": ""}
    assert (bucket.objects(), bucket.unfinished_uploads(key)) == (set(), [])


@in_loop
async def test_the_collector_removes_exactly_what_it_is_told_to(bucket):
    await bucket.store()
    staying = {f"{FOLDER}/{NAME}-1/core-1.img", f"{FOLDER}/Notes/x", f"{FOLDER}b/{NAME}/x", f"{NAME}/x"}
    for key in (*staying, f"{FOLDER}/unfinished/core-1.img"):
        bucket.write(key)
    async with bucket.node() as collector:
        collector.grant(collects=True)
        assert (await until(lambda: collector.keeper.store_report)).images == (
            NAME,
            f"{NAME}-1",
            "unfinished",
        )
        collector.grant(discard=(NAME, "unfinished"))
        await until(lambda: collector.keeper.store_report.images == (f"{NAME}-1",))
    assert bucket.objects() == staying


@in_loop
async def test_a_stopped_server_loses_nothing_and_its_address_is_not_told(server, bucket):
    async with bucket.node() as holder:
        saved = await holder.save()
        server.stop()
        try:
            assert await holder.upload(saved) == ImageReport(held=True, problem="S3 cannot be reached")
            with pytest.raises(UnreachableImage, match=r"^S3 cannot be reached$"):
                bucket.fetch(saved)
        finally:
            server.start()
        assert not (await holder.report(lambda report: report.stored_in)).problem
    assert checksums(bucket.fetch(saved)) == checksums(FILES)


MISTAKES = {
    "no such bucket": (lambda bucket: bucket.place.update(bucket="absent"), "answered NoSuchBucket"),
    "a wrong key": (
        lambda bucket: (bucket.secret / "AWS_SECRET_ACCESS_KEY").write_text("wrong"),
        "answered SignatureDoesNotMatch",
    ),
    "half a Secret": (
        lambda bucket: (bucket.secret / "AWS_SECRET_ACCESS_KEY").unlink(),
        "the Secret slackwater-s3 needs",
    ),
    "an unknown authority": (lambda bucket: (bucket.secret / "ca.crt").unlink(), "goes into ca.crt"),
    "a malformed endpoint": (lambda bucket: bucket.place.update(endpoint="https://"), "cannot be used"),
}


@pytest.mark.parametrize("kind", MISTAKES)
@in_loop
async def test_a_mistake_in_the_setup_is_named_and_not_taken_for_a_lost_image(bucket, kind):
    make, words = MISTAKES[kind]
    saved = await bucket.store()
    make(bucket)
    with pytest.raises(UnreachableImage, match=words):
        bucket.fetch(saved)


@pytest.fixture
def token_service(server, monkeypatch):
    """Stands in for STS, and for every other place where the library might look for keys."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            requests.append(parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode()))
            keys = f"<AccessKeyId>{server.keys[0]}</AccessKeyId>"
            keys += f"<SecretAccessKey>{server.keys[1]}</SecretAccessKey>"
            keys += "<SessionToken></SessionToken><Expiration>2100-01-01T00:00:00Z</Expiration>"
            result = "AssumeRoleWithWebIdentityResult"
            self.send_response(200)
            self.end_headers()
            self.wfile.write(f"<R><{result}><Credentials>{keys}</Credentials></{result}></R>".encode())

        def log_error(self, *_):
            requests.append(self.requestline)

    with HTTPServer(("127.0.0.1", 0), Handler) as service:
        for name in ("ENDPOINT_URL_STS", "CONTAINER_CREDENTIALS_FULL_URI", "EC2_METADATA_SERVICE_ENDPOINT"):
            monkeypatch.setenv(f"AWS_{name}", f"http://127.0.0.1:{service.server_port}")
        monkeypatch.setenv("https_proxy", f"http://127.0.0.1:{service.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=service.serve_forever, args=(0.01,)).start()
        yield requests
        service.shutdown()


@in_loop
async def test_without_a_secret_only_web_identity_is_tried(bucket, token_service, monkeypatch):
    for key in bucket.secret.glob("AWS_*"):
        key.unlink()
    with pytest.raises(UnreachableImage, match="the Secret slackwater-s3 needs"):
        await bucket.store()
    assert token_service == []

    (bucket.root / "token").write_text("a projected token")
    monkeypatch.setenv("AWS_WEB_IDENTITY_TOKEN_FILE", str(bucket.root / "token"))
    monkeypatch.setenv("AWS_ROLE_ARN", "arn:aws:iam::123456789012:role/slackwater")
    await bucket.store()
    assert [request["WebIdentityToken"] for request in token_service] == [["a projected token"]]
    assert f"{FOLDER}/{NAME}/manifest.json" in bucket.objects()
