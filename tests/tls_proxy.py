"""A real TLS proxy, for the tests of surveys that are served behind one."""

import shutil
import socket
import subprocess
import time

import pytest

NGINX_PROGRAM = shutil.which("nginx") or shutil.which("/usr/sbin/nginx")
NGINX = """daemon off; master_process off; pid nginx.pid; error_log stderr; events {}
http {
  access_log off;
  client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
  server {
    listen 127.0.0.1:PORT ssl; ssl_certificate cert.pem; ssl_certificate_key key.pem;
    location /study/ { proxy_pass SERVER/; }
  }
}"""


class Proxy:
    """nginx with TLS on loopback, under a path, and with no header that says so."""

    def __init__(self, folder):
        self.folder = folder
        self.process = None
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -keyout key.pem -out cert.pem"
        subprocess.run(request.split(), cwd=folder, check=True, capture_output=True)

    def start(self, server):
        (self.folder / "nginx.conf").write_text(NGINX.replace("PORT", str(self.port)).replace("SERVER", server))
        self.process = subprocess.Popen([NGINX_PROGRAM, "-p", self.folder, "-c", "nginx.conf", "-e", "stderr"])
        for _ in range(100):
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", self.port)) == 0:
                    return f"https://127.0.0.1:{self.port}/study"
            time.sleep(0.1)
        pytest.fail("nginx did not start.")

    def stop(self):
        if self.process:
            self.process.kill()
            self.process.wait()
