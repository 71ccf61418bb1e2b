import shutil
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from cryptography import x509
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding, load_pem_private_key

from copac.common.errors import InputError
from copac.common.net.address import Address, is_loopback
from copac.common.net.kit import Kit, _is_exposed
from copac.deploy.certs import Authority, fingerprint, write_request
from tests.processes import until


@pytest.fixture
def authority(tmp_path):
    return Authority.create(tmp_path / "certs", ["Center.example", "127.0.0.1", "::1"])


def identity(authority, name):
    return Kit.load(authority.kit(name)).identity


def revoked(authority):
    return Kit.load(authority.kit("center")).revoked()


def test_only_the_owner_can_read_anything(authority):
    authority.issue("north")
    authority.revoke("north")
    paths = [authority.folder, *authority.folder.rglob("*")]
    assert len(paths) > 20
    assert [path for path in paths if path.stat().st_mode & 0o077] == []


def test_a_sites_kit_holds_nothing_of_anyone_else(authority):
    kit = authority.issue("north")
    assert {path.name for path in kit.iterdir()} == {"ca.pem", "cert.pem", "key.pem"}
    assert identity(authority, "north").role == "site"


def test_renewing_the_center_keeps_its_names_and_addresses(authority):
    before = identity(authority, "center")
    authority.issue("center", renew=True)
    after = identity(authority, "center")
    assert before.hosts == after.hosts == ("center.example", "127.0.0.1", "::1")
    assert before.serial != after.serial


@pytest.mark.parametrize("name", ["../x", "..", ".", "/x", "a\\b", "%2E.", "<script>", "Zürich"])
def test_a_name_stays_text(authority, name):
    kit = authority.issue(name)
    assert kit.resolve().parent == authority.folder.resolve()
    assert Kit.load(kit).identity.name == name


@pytest.mark.parametrize("name", ["", "a\nb", "authority", "Operator", "CENTER", "é" * 33])
def test_names_that_cannot_be_a_site(authority, name):
    with pytest.raises(InputError):
        authority.issue(name)


@pytest.mark.parametrize("hosts", [[], ["center:7070"], ["http://center"], ["*.example"], [""]])
def test_bad_hosts_write_nothing(tmp_path, hosts):
    with pytest.raises(InputError, match="--host"):
        Authority.create(tmp_path / "certs", hosts)
    assert list(tmp_path.iterdir()) == []


def test_no_key_is_replaced_unasked(authority):
    authority.issue("north")
    keys = {path: path.read_bytes() for path in authority.folder.rglob("key.pem")}
    with pytest.raises(InputError, match="holds keys already"):
        Authority.create(authority.folder, ["localhost"])
    with pytest.raises(InputError, match="--renew"):
        authority.issue("north")
    assert keys == {path: path.read_bytes() for path in keys}


def test_revoking_covers_every_certificate_so_far_and_no_later_one(authority):
    serials = set()
    for _ in range(2):
        authority.issue("north", renew=True)
        serials.add(identity(authority, "north").serial)
    shutil.rmtree(authority.kit("north"))
    authority.revoke("north")
    authority.issue("north")
    assert revoked(authority) == serials
    assert identity(authority, "north").serial not in serials
    with pytest.raises(InputError, match="no certificate to 'nroth'"):
        authority.revoke("nroth")


def test_revocations_at_the_same_time_all_count(authority):
    names = [f"site{n}" for n in range(8)]
    serials = {Kit.load(authority.issue(name)).identity.serial for name in names}
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(authority.revoke, names))
    assert revoked(authority) == serials


def test_revoking_the_operator_changes_the_token(authority):
    def token(name):
        return (authority.kit(name) / "token").read_text()

    old = token("operator")
    assert token("center") == old
    authority.revoke("operator")
    assert token("center") != old
    authority.issue("operator")
    assert token("operator") == token("center")


def test_a_faulty_kit_is_refused_with_the_cause(authority, tmp_path):
    foreign = Authority.create(tmp_path / "other", ["localhost"]).kit("operator")
    faults = {
        "cannot read": lambda kit: (kit / "key.pem").unlink(),
        "damaged": lambda kit: (kit / "cert.pem").write_text("hello"),
        "other users can read": lambda kit: (kit / "key.pem").chmod(0o644),
        "not the key": lambda kit: shutil.copy(foreign / "key.pem", kit),
        "another authority": lambda kit: shutil.copy(foreign / "ca.pem", kit),
        "expired": lambda kit: authority.issue("north", days=-0.5, renew=True),
    }
    for cause, spoil in faults.items():
        kit = authority.issue("north")
        spoil(kit)
        with pytest.raises(InputError, match=cause):
            Kit.load(kit)
        shutil.rmtree(kit)


def test_a_sites_own_key_is_signed_and_renewed_without_leaving_it(authority, tmp_path):
    authority.issue("north")
    site, seen = tmp_path / "site", set()
    for _ in range(2):
        request = write_request(site, "north")
        shutil.copytree(authority.sign("north", request, renew=True), site, dirs_exist_ok=True)
        seen.add((fingerprint(request), Kit.load(site).key))
    assert len(seen) == 1 and Kit.load(site).identity.role == "site"
    assert {path.name for path in authority.kit("north").iterdir()} == {"ca.pem", "cert.pem"}
    assert b"PRIVATE" not in request.read_bytes()
    authority.revoke("north")
    assert Kit.load(site).identity.serial in revoked(authority)
    with pytest.raises(InputError, match="is revoked"):
        authority.sign("north", request)


def test_a_request_that_is_not_what_the_operator_named_is_refused(authority, tmp_path):
    request = write_request(tmp_path / "site", "north")
    asked = x509.load_pem_x509_csr(request.read_bytes()).public_bytes(Encoding.DER)
    altered = x509.load_der_x509_csr(asked.replace(b"north", b"south"))
    (tmp_path / "altered").write_bytes(altered.public_bytes(Encoding.PEM))
    for name, path, reason in (
        ("south", request, "not 'south'"),
        ("operator", request, "requests are for sites"),
        ("south", tmp_path / "altered", "damaged"),
        ("north", tmp_path / "site" / "key.pem", "not from `copac certs request`"),
        ("north", tmp_path / "nothing", "cannot read"),
    ):
        with pytest.raises(InputError, match=reason):
            authority.sign(name, path)
    assert len(list(authority.folder.glob("authority/issued/*"))) == 2


def test_an_expired_authority_is_named_and_issues_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr("copac.deploy.certs.AUTHORITY_DAYS", 2 / 86400)
    authority = Authority.create(tmp_path / "certs", ["localhost"])
    until(Kit.load(authority.kit("center")).untimely)
    for attempt in (
        lambda: authority.issue("north"),
        lambda: authority.sign("north", write_request(tmp_path / "site", "north")),
        lambda: Kit.load(authority.kit("operator")),
    ):
        with pytest.raises(InputError, match="certificate of the authority expired"):
            attempt()
    assert not authority.kit("north").exists()


@pytest.mark.parametrize("text", ["127.0.0.1:0", "127.8.8.8:1", "[::1]:7070", "localhost:65535"])
def test_loopback_addresses(text):
    address = Address.parse(text)
    assert is_loopback(address.host)
    assert str(address) == text


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "localhost.example", "127.0.0.1.example", ""])
def test_hosts_that_are_not_loopback(host):
    assert not is_loopback(host)


@pytest.mark.parametrize(
    "text",
    [
        "localhost",
        ":7070",
        "a..b:1",
        "localhost:65536",
        "ipv4:127.0.0.1:1,127.0.0.2:1",
        "dns:///a:1",
    ],
)
def test_malformed_addresses(text):
    with pytest.raises(InputError, match="HOST:PORT"):
        Address.parse(text)


def revocation_list(authority):
    return x509.load_pem_x509_crl((authority.kit("center") / "revoked.pem").read_bytes())


def extension(signed, kind):
    found = signed.extensions.get_extension_for_class(kind)
    assert not found.critical
    return found.value


def test_each_revocation_list_names_the_authoritys_key_and_has_a_higher_number(authority):
    issuer = x509.load_pem_x509_certificate(Kit.load(authority.kit("center")).authority)
    authority.issue("north")
    lists = [revocation_list(authority)]
    Authority(authority.folder).revoke("north")
    lists.append(revocation_list(authority))
    Authority(authority.folder).issue("center", renew=True)
    lists.append(revocation_list(authority))
    assert [extension(crl, x509.CRLNumber).crl_number for crl in lists] == [1, 2, 3]
    keys = {extension(crl, x509.AuthorityKeyIdentifier).key_identifier for crl in lists}
    assert keys == {extension(issuer, x509.SubjectKeyIdentifier).digest}


def test_an_authority_and_a_list_without_a_number_keep_working(authority):
    serials = {Kit.load(authority.issue(name)).identity.serial for name in ("north", "south")}
    authority.revoke("north")
    home, crl = authority.folder / "authority", revocation_list(authority)
    bare = x509.CertificateRevocationListBuilder(
        crl.issuer, crl.last_update_utc, crl.next_update_utc, [], list(crl)
    ).sign(load_pem_private_key((home / "key.pem").read_bytes(), None), SHA256())
    (authority.kit("center") / "revoked.pem").write_bytes(bare.public_bytes(Encoding.PEM))
    (home / "crlnumber").unlink()
    assert revoked(authority) == {identity(authority, "north").serial}
    Authority(authority.folder).revoke("south")
    assert revoked(authority) == serials
    assert extension(revocation_list(authority), x509.CRLNumber).crl_number == 1


@pytest.mark.parametrize(
    ("owner", "user", "mode", "exposed"),
    [
        (0, 10001, 0o440, False),
        (0, 10001, 0o460, True),
        (0, 10001, 0o444, True),
        (0, 0, 0o640, True),
        (10001, 10001, 0o640, True),
    ],
)
def test_only_root_may_lend_a_key_to_a_group(monkeypatch, owner, user, mode, exposed):
    monkeypatch.setattr("os.geteuid", lambda: user)
    assert _is_exposed(SimpleNamespace(st_uid=owner, st_mode=mode)) == exposed
