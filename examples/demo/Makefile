# The seven commands on generated phantoms, each scored against the truth.
# make -f examples/demo/Makefile OUT=somewhere
MVA ?= mva
PYTHON ?= python3
OUT ?= demo
HERE := $(dir $(lastword $(MAKEFILE_LIST)))
STEPS := fbp denoise em-segment chanvese rigid demons tumour

.PHONY: all
.DELETE_ON_ERROR:
.SECONDARY:

all: $(OUT)/scores.tsv
	@expand -t 12,58,68 $<
	@echo "The pictures are $(OUT)/*.png"

$(OUT)/scores.tsv: $(STEPS:%=$(OUT)/scores/%.json)
	$(PYTHON) $(HERE)scores.py $(OUT)/scores > $@

# Two people. Each head comes with its tissue fractions and its brain mask.
$(OUT)/head%.nii.gz:
	$(MVA) phantom brain --spacing 1.5 --seed $* -o $@ --fractions $(OUT)/fractions$*.nii.gz --mask $(OUT)/brain$*.nii.gz
$(OUT)/scan%.nii.gz: $(OUT)/head%.nii.gz
	$(MVA) simulate mri $(OUT)/fractions$*.nii.gz --noise-percent 6 --seed $* -o $@
$(OUT)/noiseless.nii.gz: $(OUT)/head1.nii.gz
	$(MVA) simulate mri $(OUT)/fractions1.nii.gz --noise-percent 0 --seed 1 -o $@
$(OUT)/turned_t2.nii.gz: $(OUT)/head1.nii.gz
	$(MVA) simulate mri $(OUT)/fractions1.nii.gz --contrast t2 --seed 3 -o - \
	    | $(MVA) apply - -t inverse:$(HERE)turn.tfm --like $< -o $@
$(OUT)/section.nii.gz:
	$(MVA) phantom shepp-logan -o $@

$(OUT)/fbp.nii.gz: $(OUT)/section.nii.gz
	$(MVA) project $< -o - | $(MVA) fbp - --centre auto -o $@ --qc $(OUT)/fbp.png
$(OUT)/scores/fbp.json: $(OUT)/section.nii.gz $(OUT)/fbp.nii.gz
	$(MVA) compare $^ --report $@ > /dev/null

$(OUT)/denoise.nii.gz: $(OUT)/scan1.nii.gz
	$(MVA) denoise $< -o $@ --qc $(OUT)/denoise.png
$(OUT)/scores/denoise.json: $(OUT)/noiseless.nii.gz $(OUT)/denoise.nii.gz
	$(MVA) compare $^ --mask $(OUT)/brain1.nii.gz --report $@ > /dev/null

$(OUT)/em-segment.nii.gz: $(OUT)/denoise.nii.gz
	$(MVA) em-segment $< --mask $(OUT)/brain1.nii.gz --contrast t1 -o $@ --qc $(OUT)/em-segment.png
$(OUT)/scores/em-segment.json: $(OUT)/head1.nii.gz $(OUT)/em-segment.nii.gz
	$(MVA) compare $^ --mask $(OUT)/brain1.nii.gz --report $@ > /dev/null

# A two-phase image in heavy noise: the brain mask, scanned as if it were all white matter.
$(OUT)/chanvese.nii.gz: $(OUT)/head1.nii.gz
	$(MVA) simulate mri $(OUT)/brain1.nii.gz --tissues 3,2,1 --noise-percent 50 -o - \
	    | $(MVA) chanvese - -o $@ --qc $(OUT)/chanvese.png
$(OUT)/scores/chanvese.json: $(OUT)/chanvese.nii.gz
	$(MVA) compare $(OUT)/brain1.nii.gz $< --report $@ > /dev/null

$(OUT)/rigid.nii.gz: $(OUT)/scan1.nii.gz $(OUT)/turned_t2.nii.gz
	$(MVA) rigid $^ -o $@ --qc $(OUT)/rigid.png
$(OUT)/scores/rigid.json: $(OUT)/rigid.nii.gz
	$(MVA) compare $(HERE)turn.tfm $(OUT)/rigid.tfm --mask $(OUT)/brain1.nii.gz --report $@ > /dev/null

$(OUT)/demons.nii.gz: $(OUT)/scan1.nii.gz $(OUT)/scan2.nii.gz
	$(MVA) demons $^ -o $@ --qc $(OUT)/demons.png
$(OUT)/scores/demons.json: $(OUT)/demons.nii.gz
	$(MVA) apply $(OUT)/head2.nii.gz -t $(OUT)/demons_warp.nii.gz -o - \
	    | $(MVA) compare $(OUT)/head1.nii.gz - --report $@ > /dev/null

$(OUT)/tumour.nii.gz: $(OUT)/em-segment.nii.gz
	$(MVA) tumour $< --point 25,-25,25 -o $@ --qc $(OUT)/tumour.png
$(OUT)/scores/tumour.json: $(OUT)/tumour.nii.gz
	$(MVA) tumour $(OUT)/head1.nii.gz --point 25,-25,25 -o - | $(MVA) compare - $< --report $@ > /dev/null
