"""The training and test files of the LightGCN paper: Gowalla, Yelp2018 and Amazon-Book."""

from tagrec_cli.data.split_spec import DEFAULT_VALIDATION
from tagrec_cli.datasets.item_lists import read_item_lists
from tagrec_cli.datasets.source import RESEARCH_TERMS, BuiltinDataset, DownloadSpec, FilePaths
from tagrec_cli.io.data_spec import DataSpec
from tagrec_cli.io.raw import RawData

URL = (
    "https://raw.githubusercontent.com/kuandeng/LightGCN/"
    "b067ec05f16a24e0e1efe63cd82385f0c469af20/Data"
)
CITATION = (
    "He, Deng, Wang, Li, Zhang and Wang, LightGCN: Simplifying and Powering Graph Convolution "
    "Network for Recommendation, SIGIR 2020."
)


def read_given_split(files: FilePaths, spec: DataSpec) -> RawData:
    """Read the training and test pairs, and validate on the end of each user's training list.

    The lists are not shuffled: neighbors in a list are more similar than distant items. A random
    sample of a list is therefore easier to predict than its continuation. The order is not a time.
    """
    train = read_item_lists(files["train.txt"])
    positions = train.pop("time")
    lengths = positions.groupby(train["user"]).transform("size")
    validation = train[positions + 0.5 > (1 - DEFAULT_VALIDATION.share) * lengths]
    test = read_item_lists(files["test.txt"]).drop(columns="time")
    return RawData(train, validation=RawData(validation), test=RawData(test))


def _define_dataset(
    directory: str, summary: str, train_checksum: str, test_checksum: str
) -> BuiltinDataset:
    """Describe the dataset in `directory` under `URL`."""
    download_spec = DownloadSpec(
        url=f"{URL}/{directory}", files={"train.txt": train_checksum, "test.txt": test_checksum}
    )
    return BuiltinDataset(
        summary=f"{summary}, with a published split",
        tasks=("ranking",),
        terms=RESEARCH_TERMS,
        citation=CITATION,
        get_download_spec=lambda spec: download_spec,
        read=read_given_split,
        has_test_file=True,
    )


GOWALLA = _define_dataset(
    "gowalla",
    "1,027,370 check-ins at 40,981 locations by 29,858 users",
    "7244696fdeb23911319cf7b689f2e15a3c4c92549c873a5677b44e3f13cc3e62",
    "099a2a73924e4b754dc6efd730d764f492321b53c38eb93298850c83acf57be3",
)
YELP_2018 = _define_dataset(
    "yelp2018",
    "1,561,406 reviews of 38,048 businesses by 31,668 users",
    "1e9568725a9e833d0ac3bae01c94cd95367f73b3bb6104fd26b5f65ea5054093",
    "9cd9b37926cd1447a06625ffa7914527573fb097c10cb0bbdb1d1b8ded3742fe",
)
AMAZON_BOOK = _define_dataset(
    "amazon-book",
    "2,984,108 reviews of 91,599 books by 52,643 users",
    "529066026085919381acd4ce19f69e9eafa4af3fef1a10119ea5551cc2ef8530",
    "6250754994dd953b91b48dccdd77a73f318e0634b4757c2abfcc9d33a54ab0f5",
)
