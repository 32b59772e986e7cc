"""The manual's links lead somewhere, and its reference leaves out no public name."""

import re

import pytest
from names import cpp_names, public_names
from pages import FENCED, PAGES, ROOT, blocks

NAMES = public_names()


def prose(path):
    return FENCED.sub("", path.read_text("utf-8"))


def anchors(path):
    """As GitHub makes them from the headings. A repeated one gets -1, -2 and so on."""
    headings = re.findall(r"^#+ (.*)", prose(path), flags=re.MULTILINE)
    texts = [re.sub(r"\]\(.*?\)", "", heading).strip().lower() for heading in headings]
    slugs = [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in texts]
    return {
        f"{slug}-{slugs[:n].count(slug)}" if slug in slugs[:n] else slug
        for n, slug in enumerate(slugs)
    }


def links(path):
    """Maps each relative link to its file and its anchor."""
    found = re.findall(r"\]\((?![a-z]+:)([^)#]*)#?([^)]*)\)", re.sub(r"`.*?`", "", prose(path)))
    return {
        f"{file}#{anchor}": ((path.parent / file).resolve() if file else path, anchor)
        for file, anchor in found
    }


@pytest.mark.parametrize("page", [*PAGES, "CHANGELOG.md"])
def test_links_resolve(page):
    broken = [
        link
        for link, (file, anchor) in links(ROOT / page).items()
        if not file.exists() or (anchor and anchor not in anchors(file))
    ]
    assert not broken, " ".join(broken)


def test_the_index_lists_every_page():
    listed = {file for file, _ in links(ROOT / "docs/README.md").values()}
    unlisted = [page for page in PAGES if ROOT / page not in listed and "README" not in page]
    assert not unlisted, " ".join(unlisted)


@pytest.mark.parametrize("page", PAGES)
def test_each_block_names_a_known_language(page):
    """A block marked `c++` or `py`, or not at all, would never be run."""
    known = {"cpp", "python", "cmake", "json", "sh", "text"}
    unknown = [block.place for block in blocks(page) if block.language not in known]
    assert not unknown, " ".join(unknown)


@pytest.fixture(scope="module")
def words_of_the_reference():
    """For each page, those that are set as code."""

    def code_in(page):
        spans = re.findall(r"`[^`]*`", prose(ROOT / page))
        return " ".join([*spans, *(block.code for block in blocks(page))])

    pages = [page for page in PAGES if page.startswith("docs/reference/")]
    return [set(re.findall(r"\w+", code_in(page))) for page in pages]


@pytest.mark.parametrize("file", NAMES)
def test_the_reference_has_each_public_name(file, words_of_the_reference):
    """A member counts only on a page that names its class too."""
    missing = [
        name
        for name in NAMES[file]
        if not any(words.issuperset(name.split("::")) for words in words_of_the_reference)
    ]
    assert not missing, " ".join(sorted(missing))


def test_the_reader_of_headers_finds_each_kind_of_name():
    header = """
#include <map>
namespace attnops::nn {
namespace detail { int hidden(); }
enum class Kind : uint8_t { kOne, kTwo };  // int comment();
using Hook = std::function<void(int row)>;
struct Options {
  explicit Options(int size) : size_(size) {}
  TORCH_ARG(std::optional<int>, size) = 1;
};
class ATTNOPS_API PartImpl : public detail::Base<PartImpl> {
  int secret;
 public:
  void reset() override;
  std::tuple<int, int> run(const Options& options = {}) const;
  Linear output{nullptr};
  int rows, count = 0;
 private:
  void helper();
};
template <class T> T function(T x) { return x; }
}
"""
    members = {"Options::Options", "Options::size", "Part::run", "Part::output"}
    members |= {"Part::rows", "Part::count"}
    others = {"Kind", "Kind::kOne", "Kind::kTwo", "Hook", "Options", "Part", "function"}
    assert cpp_names(header) == members | others
    assert "beam_size" in NAMES["include/attnops/nn/generation.h"]
    assert "convert" in NAMES["python/attnops/__init__.py"]
