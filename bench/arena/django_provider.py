"""Serves one endpoint behind Django REST framework's throttle. Usage: django_provider.py PORT RATE"""

import importlib
import sys
from socketserver import ThreadingMixIn
from typing import Any
from wsgiref.simple_server import WSGIServer, make_server

# Loaded by name: the framework reads its settings on import, so they have to be made first.
load = importlib.import_module


class Server(ThreadingMixIn, WSGIServer):
    daemon_threads = True
    request_queue_size = 256


load("django.conf").settings.configure(
    ALLOWED_HOSTS=["127.0.0.1"],
    ROOT_URLCONF=__name__,
    REST_FRAMEWORK={
        "DEFAULT_AUTHENTICATION_CLASSES": [],
        "DEFAULT_RENDERER_CLASSES": ["rest_framework.renderers.JSONRenderer"],
        "DEFAULT_THROTTLE_CLASSES": ["rest_framework.throttling.AnonRateThrottle"],
        "DEFAULT_THROTTLE_RATES": {"anon": sys.argv[2]},
        "UNAUTHENTICATED_USER": None,
    },
)
application = load("django.core.wsgi").get_wsgi_application()


def items(_request: object) -> Any:
    return load("rest_framework.response").Response({})


urlpatterns = [load("django.urls").path("items", load("rest_framework.decorators").api_view()(items))]
make_server("127.0.0.1", int(sys.argv[1]), application, Server).serve_forever()
