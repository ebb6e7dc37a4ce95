# A round closes on any four updates. A slow site's come late, and count for less.
# A round holds less training than one of all five sites, so there are more of them.
data_path: ../data/cifar-10-binary.tar.gz
shared_dir: ../output/asynchronous
async_buffer: 4
num_epochs: 14
