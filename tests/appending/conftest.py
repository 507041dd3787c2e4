from tests.storage.fixtures import bucket, s3_port

__all__ = ["bucket", "s3_port"]
