# For slow links: a quarter of the bytes, in both directions. With topk an upload is smaller still.
data_path: ../data/cifar-10-binary.tar.gz
shared_dir: ../output/compressed
compression: int8
