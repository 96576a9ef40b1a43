"""A local MinIO."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from secrets import token_hex
from tempfile import TemporaryDirectory
from unittest.mock import patch

from pyarrow import fs  # type: ignore[import-untyped]

import tools
from context import Run
from measure import free_address, server

BUCKET = "bench"


@dataclass
class Minio:
    address: str
    files: fs.S3FileSystem


@contextmanager
def minio(bench: Run, reached_at: str | None = None) -> Iterator[Minio]:
    """Credentials and the endpoint are explicit, so that no client looks for any elsewhere."""
    user, secret, address = "bench", token_hex(16), free_address()
    variables = {name: value for name, value in os.environ.items() if not name.startswith("AWS_")} | {
        "AWS_ACCESS_KEY_ID": user,
        "AWS_SECRET_ACCESS_KEY": secret,
        "AWS_REGION": "us-east-1",
        "AWS_ENDPOINT_URL": f"http://{reached_at or address}",
        "AWS_ALLOW_HTTP": "true",
        "AWS_EC2_METADATA_DISABLED": "true",
        "MINIO_ROOT_USER": user,
        "MINIO_ROOT_PASSWORD": secret,
        "MINIO_UPDATE": "off",
        "MINIO_CALLHOME_ENABLE": "off",
        "MINIO_BROWSER": "off",
        "NO_PROXY": "127.0.0.1",
    }
    with (
        patch.dict(os.environ, variables, clear=True),
        TemporaryDirectory(dir=bench.scratch) as folder,
        server(lambda at: [tools.minio(), "server", folder, "--address", at, "--quiet"], address),
    ):
        files = fs.S3FileSystem(
            access_key=user,
            secret_key=secret,
            region="us-east-1",
            endpoint_override=f"http://{address}",
            allow_bucket_creation=True,
            # MinIO listens a moment before it is ready.
            retry_strategy=fs.AwsStandardS3RetryStrategy(max_attempts=10),
        )
        files.create_dir(BUCKET)
        yield Minio(address, files)
