"""Lists the files at a URL: one file, all under a folder, or those that match a pattern."""

import errno
import re
from typing import Any

from shardwire.remote import as_os_errors, file_system_of, without_secrets
from shardwire.sources.source import RemoteFile

# What the drivers call the facts that change with a file's contents.
_VERSION_KEYS = ("ETag", "etag", "generation", "LastModified", "Last-Modified", "mtime", "updated", "created", "CRC")


def list_url(url: str) -> tuple[str, dict[str, RemoteFile]]:
    """The folder that was given, or "" for one file; and the files, by the paths to show for them."""
    system, path = file_system_of(url)
    is_web = url.startswith(("http://", "https://"))
    has_wildcard = not is_web and re.search(r"[*?[]", path) is not None
    with as_os_errors(url):
        matches = system.glob(path, detail=True) if has_wildcard else {path: system.info(path)}
        if not has_wildcard and matches[path]["type"] == "file" and not (is_web and url.endswith("/")):
            return "", {without_secrets(url): _file(url, matches[path])}
        found: dict[str, Any] = {}
        for match, facts in matches.items():
            is_file = facts["type"] == "file" and has_wildcard
            found |= {match: facts} if is_file else system.find(match, detail=True)
    if not matches:
        raise FileNotFoundError(errno.ENOENT, "no file or folder matches", without_secrets(url))

    # In a chain such as `zip://*::s3://bucket/a.zip`, the paths are those of the first link.
    first_link, chain, rest = url.partition("::") if "://" in url.partition("::")[0] else (url, "", "")
    scheme = "" if is_web else first_link.partition("://")[0] + "://"
    urls = {f"{scheme}{name}{chain}{rest}": facts for name, facts in sorted(found.items()) if not name.endswith("/")}
    folder = re.split(r"[*?[]", first_link)[0].rpartition("/")[0] if has_wildcard else first_link
    files = {without_secrets(each): _file(each, facts) for each, facts in urls.items()}
    return without_secrets(folder), files


def _file(url: str, facts: dict[str, Any]) -> RemoteFile:
    version = " ".join(str(facts[key]) for key in _VERSION_KEYS if facts.get(key))
    return RemoteFile(url, facts.get("size"), version or None)
