import subprocess
import sys

# Django's settings last as long as their process.
PROGRAM = """
from django.conf import settings
from django.db import transaction

from fedify_netlify.jobs.history.threads import _refuse_in_a_transaction as check

database = {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}
settings.configure(DATABASES={"default": database})
with transaction.atomic():
    pass
check()
print("allowed outside")
with transaction.atomic():
    check()
"""


def test_a_step_inside_a_transaction_is_refused():
    ran = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True)
    assert ran.stdout == "allowed outside\n"
    assert "ctx is used inside transaction.atomic()" in ran.stderr
