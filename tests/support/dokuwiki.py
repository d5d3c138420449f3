"""Debian's DokuWiki on loopback, in a folder of its own. It logs each request, and asks no other site for anything."""

import contextlib
import hashlib
import http.cookiejar
import shutil
import urllib.parse
import urllib.request

from tests.support import debian
from tests.support.processes import Processes, clean_environment, free_port, is_listening, open_folder
from tests.support.waiting import until

USER, PASSWORD = "ada", "correct-horse"

_SETTINGS = """<?php
$conf['title'] = 'Handbook'; $conf['savedir'] = '{data}'; $conf['lang'] = '{language}'; $conf['license'] = '';
$conf['useacl'] = 1; $conf['superuser'] = '@admin'; $conf['indexdelay'] = 0;
$conf['updatecheck'] = 0; $conf['dnslookups'] = 0; $conf['sitemap'] = 0;
"""
_ROUTER = """<?php
file_put_contents(__DIR__ . '/requests.log', $_SERVER['REQUEST_URI'] . "\\n", FILE_APPEND | LOCK_EX);
return false;
"""


class DokuWiki:
    def __init__(self, folder, pages, is_private, language):
        self.port, self.data, self._folder = free_port(), folder / "data", folder
        self._copy_package()
        (folder / "conf/local.php").write_text(_SETTINGS.format(data=self.data, language=language))
        (folder / "conf/acl.auth.php").write_text(f"* @ALL {0 if is_private else 1}\n* @user 16\n")
        digest = hashlib.md5(PASSWORD.encode()).hexdigest()
        (folder / "conf/users.auth.php").write_text(f"{USER}:{digest}:Ada:ada@example.com:user\n")
        (folder / "router.php").write_text(_ROUTER)
        (folder / "requests.log").touch()
        (folder / "sessions").mkdir()
        for name, text in pages.items():
            self.write(name, text)
        self._processes = Processes(folder, clean_environment())
        settings = [f"-dsession.save_path={folder}/sessions", "-ddisplay_errors=0", "-dallow_url_fopen=0"]
        self._server = self._processes.spawn(
            *debian.php(), *settings, "-S", f"127.0.0.1:{self.port}", "-t", "www", "router.php"
        )
        until(lambda: is_listening(self._server, self.port))

    def _copy_package(self):
        """Installing it would start a web server. So its parts are put together here, and their fixed paths changed."""
        root = debian.packaged("dokuwiki", "/usr/share/dokuwiki/doku.php").parents[3]
        library = debian.packaged("php-phpseclib", "/usr/share/php/phpseclib")
        www, outside = self._folder / "www", shutil.ignore_patterns("tpl", "plugins", ".htaccess")
        shutil.copytree(root / "usr/share/dokuwiki", www, ignore=outside)
        shutil.copytree(root / "var/lib/dokuwiki/lib", www / "lib", dirs_exist_ok=True)
        shutil.copytree(root / "etc/dokuwiki", self._folder / "conf", ignore=shutil.ignore_patterns("*.auth.php"))
        for part in (root / "var/lib/dokuwiki/data").glob("*/"):
            (self.data / part.name).mkdir(parents=True)
        (www / "inc/preload.php").write_text(f"<?php define('DOKU_CONF', '{self._folder}/conf/');")
        loader = www / "vendor/composer/autoload_static.php"
        loader.write_text(loader.read_text().replace("/usr/share/php/phpseclib", str(library)))

    def url(self, name="start"):
        return f"http://127.0.0.1:{self.port}/doku.php?id={name}"

    def write(self, name, text):
        file = self.data / "pages" / f"{name.replace(':', '/')}.txt"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)

    def log_in(self, cookie_file):
        """Writes the cookies.txt that a browser would export."""
        jar = http.cookiejar.MozillaCookieJar(cookie_file)
        browser = urllib.request.build_opener(urllib.request.ProxyHandler({}), urllib.request.HTTPCookieProcessor(jar))
        form = urllib.parse.urlencode({"do": "login", "u": USER, "p": PASSWORD}).encode()
        with browser.open(self.url(), form) as page:
            assert b"do=logout" in page.read()
        jar.save(ignore_discard=True)

    def end_sessions(self):
        """A login's cookie holds the password, encrypted with this salt."""
        for file in (self.data / "meta/_htcookiesalt2", *(self._folder / "sessions").iterdir()):
            file.unlink(missing_ok=True)

    @property
    def requests(self):
        """Each one's path and query."""
        return (self._folder / "requests.log").read_text().splitlines()

    @property
    def locks(self):
        return list((self.data / "locks").glob("*.lock"))

    def close(self):
        self._processes.close()


@contextlib.contextmanager
def running_dokuwiki(pages, is_private=False, language="en"):
    """`pages` has the wiki text for each name, like `team:plans`. Only a user can read a private wiki."""
    with open_folder() as folder, contextlib.closing(DokuWiki(folder, pages, is_private, language)) as wiki:
        yield wiki
