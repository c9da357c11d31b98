"""Loads another server's public key and checks a signature with it, on `cryptography`."""

from contextlib import suppress

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, padding, rsa, utils
from cryptography.hazmat.primitives.hashes import SHA256, SHA384, SHA512

from fedify_netlify.activitypub.signatures.reading import SignatureClaim

PublicKey = rsa.RSAPublicKey | ec.EllipticCurvePublicKey | ed25519.Ed25519PublicKey

MAX_KEY_LENGTH = 2048
_RSA_BITS = range(1024, 8193)
_MAX_RSA_EXPONENT = 2**64
_CURVES: dict[str, type[SHA256 | SHA384]] = {"secp256r1": SHA256, "secp384r1": SHA384}
_BASE58 = "123456789ABCDEFGHJKLMNPQRSTUVWXYZabcdefghijkmnopqrstuvwxyz"
_ED25519_CODEC, _RSA_CODEC = b"\xed\x01", b"\x85\x24"


def load_public_key(text: str) -> PublicKey | None:
    """From PEM or a Multikey's text. None if it is unusable, or would be slow to verify with."""
    if len(text) > MAX_KEY_LENGTH:
        return None
    try:
        key = _multikey(text) if text.startswith("z") else _pem(text)
    except (ValueError, UnsupportedAlgorithm):
        return None
    if isinstance(key, rsa.RSAPublicKey):
        usual = key.key_size in _RSA_BITS and key.public_numbers().e < _MAX_RSA_EXPONENT
        return key if usual else None
    if isinstance(key, ec.EllipticCurvePublicKey):
        return key if key.curve.name in _CURVES else None
    return key if isinstance(key, ed25519.Ed25519PublicKey) else None


def holds(claim: SignatureClaim, key: PublicKey) -> bool:
    for text in claim.texts:
        with suppress(InvalidSignature, ValueError):
            _verify(key, claim.algorithm, claim.signature, text)
            return True
    return False


def _verify(key: PublicKey, algorithm: str | None, signature: bytes, text: bytes) -> None:
    """The key decides the kind of signature. `algorithm` only chooses among those of RSA."""
    if isinstance(key, ed25519.Ed25519PublicKey):
        key.verify(signature, text)
    elif isinstance(key, ec.EllipticCurvePublicKey):
        size = key.key_size // 8
        if len(signature) == 2 * size:
            halves = int.from_bytes(signature[:size]), int.from_bytes(signature[size:])
            signature = utils.encode_dss_signature(*halves)
        key.verify(signature, text, ec.ECDSA(_CURVES[key.curve.name]()))
    elif algorithm == "rsa-pss-sha512":
        key.verify(signature, text, padding.PSS(padding.MGF1(SHA512()), padding.PSS.AUTO), SHA512())
    else:
        digest = SHA512() if algorithm == "rsa-sha512" else SHA256()
        key.verify(signature, text, padding.PKCS1v15(), digest)


def _pem(text: str) -> object:
    return serialization.load_pem_public_key(text.encode())


def _multikey(text: str) -> object:
    number = 0
    for digit in text[1:]:
        number = number * 58 + _BASE58.index(digit)
    data = number.to_bytes((number.bit_length() + 7) // 8)
    if data.startswith(_ED25519_CODEC):
        return ed25519.Ed25519PublicKey.from_public_bytes(data[2:])
    return serialization.load_der_public_key(data[2:]) if data.startswith(_RSA_CODEC) else None
