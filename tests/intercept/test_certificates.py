"""A replay puts off the loading of a default CA bundle, and verifies as it would without that."""

import contextlib
import hashlib
import ssl
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
import trustme
from cryptography import x509

from pytest_cassette_llm import use_cassette

HOST = "llm.example.test"


@pytest.fixture(scope="module")
def authorities():
    return trustme.CA(), trustme.CA()


@pytest.fixture
def bundle(tmp_path, monkeypatch, authorities):
    """The default bundle, which holds the first authority."""
    path = tmp_path / "bundle.pem"
    authorities[0].cert_pem.write_to_path(path)
    monkeypatch.setenv("SSL_CERT_FILE", str(path))
    monkeypatch.setenv("SSL_CERT_DIR", str(tmp_path / "none"))
    return path


@pytest.fixture(params=["by name", "with a folder", "by default"])
def new_context(request, bundle):
    if request.param == "by default" and sys.platform == "win32":
        pytest.skip("the system's store is loaded too")
    cafile = None if request.param == "by default" else str(bundle)
    capath = str(bundle.parent) if request.param == "with a folder" else None
    return lambda: ssl.create_default_context(cafile=cafile, capath=capath)


def loaded(context):
    """The number of CAs that OpenSSL holds, found without counting as a use."""
    return ssl.SSLContext.cert_store_stats(context)["x509_ca"]


def trusts(context, authority, host=HOST):
    serving = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert(HOST).configure_cert(serving)
    up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
    client = context.wrap_bio(down, up, server_hostname=host)
    server = serving.wrap_bio(up, down, server_side=True)
    for side in client, server:
        with contextlib.suppress(ssl.SSLWantReadError):
            side.do_handshake()
    try:
        client.do_handshake()
    except ssl.SSLCertVerificationError:
        return False
    return True


def put_off(tape, new_context):
    with use_cassette(tape.path):
        new_context()
        context = new_context()
    assert loaded(context) == 0
    return context


def test_the_first_use_loads_it_even_after_the_cassette(tape, new_context, authorities):
    assert trusts(put_off(tape, new_context), authorities[0])
    assert not trusts(put_off(tape, new_context), authorities[1])
    assert not trusts(put_off(tape, new_context), authorities[0], host="other.example.test")
    assert put_off(tape, new_context).get_ca_certs() == new_context().get_ca_certs()
    context = put_off(tape, new_context)
    assert context.cert_store_stats() == new_context().cert_store_stats()
    assert vars(context) == vars(new_context())


@pytest.mark.parametrize("change", ["replaced", "deleted", "no longer the default"])
def test_a_later_change_makes_no_difference(
    tape, new_context, bundle, authorities, monkeypatch, change
):
    context = put_off(tape, new_context)
    if change == "replaced":
        authorities[1].cert_pem.write_to_path(bundle)
    elif change == "deleted":
        bundle.unlink()
    else:
        authorities[1].cert_pem.write_to_path(other := bundle.with_name("other.pem"))
        monkeypatch.setenv("SSL_CERT_FILE", str(other))
    assert [trusts(context, authority) for authority in authorities] == [True, False]


def test_a_ca_that_the_app_adds_is_trusted_too(tape, new_context, authorities):
    context = put_off(tape, new_context)
    authorities[1].configure_trust(context)
    assert all(trusts(context, authority) for authority in authorities)


def test_a_folder_that_is_given_with_it_is_trusted_too(tape, bundle, authorities):
    # OpenSSL finds a CA in a folder by the start of the SHA-1 of its name, in a canonical form.
    name = x509.load_pem_x509_certificate(authorities[1].cert_pem.bytes()).subject
    parts = [x509.Name([x509.NameAttribute(part.oid, part.value.lower())]) for part in name]
    digest = hashlib.sha1(b"".join(part.public_bytes()[2:] for part in parts)).digest()
    authorities[1].cert_pem.write_to_path(bundle.with_name(f"{digest[3::-1].hex()}.0"))
    places = {"cafile": str(bundle), "capath": str(bundle.parent)}
    context = put_off(tape, lambda: ssl.create_default_context(**places))
    assert all(trusts(context, authority) for authority in authorities)
    assert not trusts(context, trustme.CA())


def test_threads_that_use_it_together_all_find_it_loaded(tape, new_context, authorities):
    context = put_off(tape, new_context)
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(trusts, [context] * 4, [authorities[0]] * 4))


def test_a_damaged_or_missing_bundle_raises_at_once(tape, bundle):
    with use_cassette(tape.path):
        ssl.create_default_context(cafile=str(bundle))
        bundle.write_bytes(bundle.read_bytes().replace(b"MI", b"!!", 1))
        for _ in range(2):
            with pytest.raises(ssl.SSLError):
                ssl.create_default_context(cafile=str(bundle))
        bundle.unlink()
        with pytest.raises(FileNotFoundError):
            ssl.create_default_context(cafile=str(bundle))


def test_a_damaged_default_trusts_nobody(tape, bundle, authorities):
    bundle.write_text("no certificate")
    with use_cassette(tape.path):
        assert not trusts(ssl.create_default_context(), authorities[0])


@pytest.mark.skipif(sys.platform == "win32", reason="it takes .. before it follows a link")
def test_a_path_through_a_link_is_not_tidied_into_another_file(
    tape, bundle, authorities, monkeypatch
):
    (inner := bundle.parent / "other" / "inner").mkdir(parents=True)
    authorities[1].cert_pem.write_to_path(inner.parent / bundle.name)
    (link := bundle.with_name("link")).symlink_to(inner)
    monkeypatch.setenv("SSL_CERT_FILE", path := f"{link}/../{bundle.name}")
    context = put_off(tape, lambda: ssl.create_default_context(cafile=path))
    assert [trusts(context, authority) for authority in authorities] == [False, True]


def test_a_file_in_the_place_of_the_folder_is_left_to_openssl(
    tape, bundle, authorities, monkeypatch
):
    authorities[1].cert_pem.write_to_path(other := bundle.with_name("other.pem"))
    monkeypatch.setenv("SSL_CERT_DIR", str(other))
    expected = [trusts(ssl.create_default_context(), authority) for authority in authorities]
    with use_cassette(tape.path):
        assert [trusts(ssl.create_default_context(), ca) for ca in authorities] == expected


def test_a_fake_environment_changes_no_trust(tape, bundle, authorities):
    expected = trusts(ssl.create_default_context(), authorities[0])
    with use_cassette(tape.path), mock.patch("os.environ", {}):
        context = ssl.create_default_context()
    assert trusts(context, authorities[0]) == expected


def test_putting_it_off_asks_nothing_that_a_test_may_count_or_forbid(tape, new_context):
    with use_cassette(tape.path), mock.patch("certifi.where") as where:
        with mock.patch("os.stat", side_effect=AssertionError):
            contexts = new_context(), new_context()
        assert (loaded(contexts[1]), where.call_count) == (0, 0)


def test_a_recording_puts_nothing_off(tape, new_context):
    with tape.record():
        assert [loaded(new_context()) > 0 for _ in range(2)] == [True, True]


@pytest.mark.parametrize("mode", ["replay", "record"])
def test_a_new_context_trusts_what_the_bundle_holds_now(
    tape, new_context, bundle, authorities, mode
):
    with use_cassette(tape.path, mode=mode):
        new_context()
        authorities[1].cert_pem.write_to_path(bundle)
        assert [trusts(new_context(), authority) for authority in authorities] == [False, True]
        assert len(new_context().get_ca_certs()) == 1
        bundle.unlink()
        assert not trusts(ssl.create_default_context(), authorities[1])


def test_a_child_trusts_what_the_bundle_holds_when_it_starts(tape, bundle, authorities):
    code = "import os; print(open(os.environ['SSL_CERT_FILE']).read())"
    with use_cassette(tape.path):
        authorities[1].cert_pem.write_to_path(bundle)
        seen = subprocess.check_output([sys.executable, "-S", "-c", code], text=True)
    assert [ca.cert_pem.bytes().decode() in seen for ca in authorities] == [False, True]
