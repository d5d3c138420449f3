"""The words by which applications name their actions, in URLs and on links. All are as `words_of` writes them."""

import re
import unicodedata

_CAMEL_CASE = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_ACCENTS = re.compile(r"[\u0300-\u036f]")
_WORD = re.compile(r"[^\W_]+")
LOGOUT, LOGIN, ACT = "logout", "login", "doit"
# Each becomes one word.
_PHRASES = {
    LOGOUT: r"""(?:log|sign) ?(?:me )?(?:out|off)|end session|abmelden|abmeldung|ausloggen|(?:se |me )?deconnecter
        |deconnexion|cerrar (?:la )?sesion|desconectar(?:se)?|salir|sair|(?:terminar|encerrar) sessao|esci|disconnetti
        |uitloggen|afmelden|wyloguj(?: sie)?|logg(?:a)? ut|log ud|kirjaudu ulos|odhlasit(?: se)?|kijelentkezes
        |c\u0131k\u0131s(?: yap)?|oturumu kapat|выити|выход|вихід|виити
        |ログアウト|サインアウト|退出(?:登录)?|登出|注销|로그아웃""",
    LOGIN: r"""(?:log|sign) ?(?:in|on)|anmelden|anmeldung|einloggen|(?:se )?connecter|connexion|iniciar sesion|entrar
        |iniciar sessao|accedi|inloggen|aanmelden|zaloguj(?: sie)?|logowanie|logg(?:a)? inn?|prihlasit(?: se)?
        |giris yap|воити|вход|ログイン|サインイン|登录|登入|로그인""",
    ACT: r"""add (?:\w+ ){0,6}?to (?:my )?(?:cart|basket|bag|wish ?list|favou?rites|compare|watch ?list)
        |addto(?:cart|basket|wishlist)|(?:buy|order|build|run|send|sync) (?:it )?now
        |place order|opt out|empty (?:the )?(?:cart|trash|bin)
        |mark (?:\w+ ){0,3}?(?:read|unread|done|spam|complete|completed|resolved|solved|paid)|mark(?:all)?(?:un)?read
        |move to (?:the )?(?:trash|bin)|stop (?:watching|following)|start watching|assign to me|switch user
        |in den (?:warenkorb|papierkorb)|als gelesen markieren|ajouter au panier|(?:se )?desabonner|se desinscrire
        |(?:anadir|agregar) al carrito|darse de baja|aggiungi al carrello|adicionar ao carrinho|in winkelwagen
        |(?:dodaj )?do koszyka|(?:добавить )?в корзину|カートに(?:入れる|追加)|加入购物车""",
}
_ANY_PHRASE = "|".join(f"(?P<{word}>{ways})" for word, ways in _PHRASES.items())
_PHRASE = re.compile(r"\b(?:" + re.sub(r"\n *", "", _ANY_PHRASE) + r")\b")


def _folded(text: str) -> str:
    return unicodedata.normalize("NFC", _ACCENTS.sub("", unicodedata.normalize("NFKD", text))).casefold()


def words_of(text: str) -> list[str]:
    """In lower case, without accents. `Log Off`, `signOut` and `Déconnexion` each give `logout`."""
    spaced = " ".join(_WORD.findall(_folded(_CAMEL_CASE.sub(" ", text))))
    return _PHRASE.sub(lambda found: found.lastgroup or "", spaced).split()


def word_set(text: str) -> frozenset[str]:
    return frozenset(_folded(text).split())


# These destroy or edit whatever is named after them.
HARMFUL = word_set("""
    delete remove destroy erase wipe purge trash discard edit revert rollback revoke unsubscribe unpublish deactivate
    löschen loeschen entfernen bearbeiten editieren abbestellen zurücksetzen supprimer effacer retirer modifier éditer
    eliminar borrar quitar editar elimina cancella rimuovi modifica excluir apagar remover verwijderen verwijder
    bewerken bewerk wijzigen usuń edytuj radera redigera slet slett rediger poista muokkaa smazat odstranit upravit
    törlés szerkesztés sil düzenle удалить редактировать править изменить отписаться видалити редагувати
""")
# Alone in a path or on a link, each of these is an action.
VERBS = (
    HARMFUL
    | {LOGOUT, ACT}
    | word_set("""
    del rm add create undo undelete restore rename subscribe approve unapprove reject publish disable enable activate
    ban unban unblock unlock upvote downvote unvote unlike unfollow unwatch unstar unpin unflag toggle impersonate
    reopen resend reboot restart shutdown terminate abonnieren
""")
)
# These also name pages, like /archive or /watch?v=1. They count beside a record, or as the value of `action`.
MILD_VERBS = word_set("""
    new update change modify save submit move copy clone duplicate close cancel reset clear empty flush archive lock
    block watch follow like vote star favorite favourite bookmark pin hide flag mark accept decline confirm dismiss send
    run retry start stop merge resolve assign join leave reply quote post upload import install uninstall upgrade buy
    protect unprotect spam refund suspend kill drop truncate set enrol unenrol stornieren annuler cancelar annulla
    complete regenerate disconnect exit quit
""")
# Those of them that often have a record's number after them, as in /post/5.
NOUNS = word_set("""
    new post archive watch quote star start run set block bookmark pin flag mark buy update upload change
""")
# For scripts that put no space between words.
UNSPACED_VERBS = ("削除", "編集", "删除", "刪除", "编辑", "編輯", "移除", "退订", "삭제", "편집", "수정")
UNSPACED_TOPICS = ("方法", "如何", "怎", "について", "とは", "방법", "器", "者", "部")
READING = word_set("view show list display read get search browse print viewtopic showthread topic thread node article")
# A link to one of these has its title as text, which may well read like a command.
RECORDS = word_set("""
    t topics threads viewtopic showthread viewpage issue issues pull commit ticket tickets articles questions products
""")
# What an application acts on, and the small words around it.
OBJECTS = word_set("""
    account address admin ajax all alert attachment auth basket board cache card cart comment confirm content cookie
    data default discussion do document draft email entry event everything file folder form forum friend from group
    handler image invoice issue item job key link list listing login mail member message newsletter note notification
    now order page password permanently photo post product profile project quick record reply request row section
    selected session setting site source special sso subscription task thread ticket token topic up down user version
    watchlist wp change advanced action revision repository branch bug
    seite beitrag eintrag konto kommentar datei artikel benutzer spezial compte commentaire fichier página cuenta
    comentario archivo entrada conta bericht stronę страницу запись код
""")
# They show that a particular thing is meant, as against "delete a file".
POINTERS = word_set("""
    this these my me the diese diesen dieses dieser mein meine meinen ce cet cette mon ma le la l este esta mi el questo
    questa il deze dit mijn tę ten эту этот это
""")
# They belong to a title, and not to a button.
PROSE = word_set("""
    a an your how what why when vs and or not with without in on using statement command key syntax query operator
    method function clause guide tutorial mode history log policy procedure ein eine einen wie un une una cómo
""")
# Beneath these folders, pages are named for their subject.
MANUALS = word_set("""
    doc docs documentation manual manuals man reference ref guide guides tutorial tutorials howto help faq kb learn
    handbook runbook runbooks latest stable display glossary dictionary spec hilfe aide ayuda
""")
SECTIONS = MANUALS | word_set("wiki blog blogs news article articles post posts question questions support")
SUBJECTS = word_set("""
    sql api cli command commands statement statements method methods function functions keyword keywords operator
    operators http syntax language runbook runbooks display
""")
INDEXES = word_set("tag tags tagged category categories topics search define word")
