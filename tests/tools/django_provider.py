"""A real django-oauth-toolkit provider, on loopback at PORT.

The users `ann` and `ben` have the password `password`. The clients `agent`, `batch` and `gateway` have the secret
`secret`. People log in through `agent`, and the other two act for themselves.
"""

import os
from wsgiref.simple_server import make_server

import django
from django.apps import apps
from django.conf import settings
from django.contrib.auth import get_user_model
from django.core.management import call_command
from django.core.wsgi import get_wsgi_application
from django.urls import include, path

settings.configure(
    SECRET_KEY="only for tests",
    ALLOWED_HOSTS=["127.0.0.1"],
    ROOT_URLCONF=__name__,
    INSTALLED_APPS=["django.contrib.auth", "django.contrib.contenttypes", "oauth2_provider"],
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}},
    # The default hasher is slow on purpose.
    PASSWORD_HASHERS=["django.contrib.auth.hashers.MD5PasswordHasher"],
)
django.setup()
urlpatterns = [path("o/", include("oauth2_provider.urls"))]

call_command("migrate", verbosity=0)
for name in ["ann", "ben"]:
    get_user_model().objects.create_user(name, password="password")
for name, grant in [("agent", "password"), ("batch", "client-credentials"), ("gateway", "client-credentials")]:
    apps.get_model("oauth2_provider", "Application").objects.create(
        client_id=name, client_secret="secret", client_type="confidential", authorization_grant_type=grant
    )

make_server("127.0.0.1", int(os.environ["PORT"]), get_wsgi_application()).serve_forever()
