"""A new bucket behind a proxy, with ways to look into it that owe nothing to Feedmill."""

import secrets

import pyarrow.fs as pafs
import pyarrow.parquet as pq

from tests.storage.servers import KEY, SECRET


def s3_filesystem(port, **options):
    return pafs.S3FileSystem(
        access_key=KEY,
        secret_key=SECRET,
        region="us-east-1",
        endpoint_override=f"http://127.0.0.1:{port}",
        **options,
    )


class Bucket:
    def __init__(self, proxy):
        self.proxy, self.name = proxy, f"bucket-{secrets.token_hex(4)}"
        # Past the proxy, so that it is neither counted nor failed.
        self.direct = s3_filesystem(
            proxy.store_port, allow_bucket_creation=True, allow_delayed_open=True
        )
        self.direct.create_dir(self.name)

    def __truediv__(self, key):
        return f"s3://{self.name}/{key}"

    def put(self, key, content):
        with self.direct.open_output_stream(f"{self.name}/{key}", compression=None) as file:
            file.write(content)
        return self / key

    def put_parquet(self, key, table, **options):
        pq.write_table(table, f"{self.name}/{key}", filesystem=self.direct, **options)
        return self / key

    def get(self, key):
        with self.direct.open_input_file(f"{self.name}/{key}") as file:
            return file.read()

    def delete(self, key):
        self.direct.delete_file(f"{self.name}/{key}")

    def sizes(self, folder):
        top = f"{self.name}/{folder}"
        found = self.direct.get_file_info(pafs.FileSelector(top, True, recursive=True))
        return {info.path[len(top) + 1 :]: info.size for info in found if info.is_file}

    def contents(self, folder):
        return {name: self.get(f"{folder}/{name}") for name in self.sizes(folder)}
