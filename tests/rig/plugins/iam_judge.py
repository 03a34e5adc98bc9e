"""Signs a token again with Amazon's signer, at the token's own time, and fails unless the two agree."""

import base64
import sys
from datetime import UTC, datetime
from unittest.mock import patch
from urllib.parse import parse_qs, urlsplit

from aws_msk_iam_sasl_signer import MSKAuthTokenProvider
from botocore.credentials import CredentialProvider, Credentials

# Made-up keys, each with its secret and its session token.
KEYS = {
    "OWNKEY0000000000": ("own/secret+marker", None),
    "ROLEKEY000000000": ("role/secret+marker", "session/token+marker=="),
}


def parts(token):
    url = urlsplit(base64.urlsafe_b64decode(token + "==").decode())
    query = parse_qs(url.query)
    assert "=" not in token and query.pop("User-Agent")
    return url.scheme, url.netloc, url.path, query


given = parts(sys.argv[1])
key = given[3]["X-Amz-Credential"][0].split("/")[0]
signed_at = datetime.strptime(given[3]["X-Amz-Date"][0], "%Y%m%dT%H%M%SZ").replace(tzinfo=UTC)


class Provider(CredentialProvider):
    def load(self):
        return Credentials(key, *KEYS[key])


with patch("botocore.auth.get_current_datetime", return_value=signed_at):
    token, _ = MSKAuthTokenProvider.generate_auth_token_from_credentials_provider("eu-west-1", Provider())
sys.exit(parts(token) != given)
