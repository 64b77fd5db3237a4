"""Certificates as people make them."""

import subprocess

from tests.support.system import tool

NEW_KEY = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]


def self_signed(folder, name, subject, *extensions):
    """Writes NAME.crt and NAME.key, and gives the first."""
    options = [word for extension in extensions for word in ("-addext", extension)]
    files = ["-keyout", f"{name}.key", "-out", f"{name}.crt"]
    _openssl(folder, "req", "-x509", *NEW_KEY, "-subj", subject, *options, *files)
    return folder / f"{name}.crt"


def signed_by(authority, name, subject):
    """By the steps of mosquitto-tls(7), which give a certificate with no extensions."""
    folder = authority.parent
    _openssl(folder, "req", "-new", *NEW_KEY, "-subj", subject, "-keyout", f"{name}.key", "-out", "request")
    signer = ["-CA", authority, "-CAkey", authority.with_suffix(".key"), "-CAcreateserial"]
    _openssl(folder, "x509", "-req", "-in", "request", *signer, "-out", f"{name}.crt")
    return folder / f"{name}.crt"


def expired(certificate):
    """Signs a self-signed certificate again, to have ended yesterday."""
    key = certificate.with_suffix(".key")
    _openssl(certificate.parent, "x509", "-in", certificate, "-signkey", key, "-days", "-1", "-out", "ended")
    return (certificate.parent / "ended").replace(certificate)


def _openssl(folder, *arguments):
    subprocess.run([tool("openssl"), *arguments], cwd=folder, check=True, capture_output=True)
